"""Giving a launch other settings, or another number of processes."""

"""Bringing a recorded run back."""

"""Executing a Plan."""

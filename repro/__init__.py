"""Tested, reproducible launchers for model training."""

__version__ = "0.1.0"

"""Support for pytest."""

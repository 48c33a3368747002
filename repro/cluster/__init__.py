"""Handing a target to a scheduler. Each node then makes its own Plan."""

"""The shell's habits, in Python."""

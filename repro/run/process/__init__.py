"""A job's processes: starting them, their output, their signals and their end."""

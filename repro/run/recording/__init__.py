"""Writing a run's record as it runs."""

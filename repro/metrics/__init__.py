"""A run's losses and other metrics, from its log, its event files or the probe."""

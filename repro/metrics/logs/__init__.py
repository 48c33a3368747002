"""Reading metrics from the log of a trainer."""

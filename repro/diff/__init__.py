"""What went into two plans or two runs differently."""

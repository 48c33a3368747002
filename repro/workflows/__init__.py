"""What combines the other parts."""

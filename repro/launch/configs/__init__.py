"""Config files as values, with their lines. Nothing in them is executed."""

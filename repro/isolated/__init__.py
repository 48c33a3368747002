"""A test run that harms none of the user's files."""

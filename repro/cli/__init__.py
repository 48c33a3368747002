"""The command line: one thin module for each command, imported when it is called."""

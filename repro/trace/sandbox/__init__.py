"""Containing a script, with no root and no helper program."""

"""Stands in for pgl, which does not install on a current Python. Parsing a config needs only its logger."""

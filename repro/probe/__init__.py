"""Code that runs inside a trainer. It needs Python 3.8 and the standard library, and imports nothing else of repro.

There it is loaded under another name, so its own imports are relative.
"""

"""Tiny real trainers, which run in processes of their own. Only they import torch or paddle."""

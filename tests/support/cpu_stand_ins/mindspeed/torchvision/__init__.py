"""Stands in for torchvision, of which the data set uses three transforms."""

"""The rules for training faults that repeat exactly. Each is a file with a function `find`, of what one run did."""

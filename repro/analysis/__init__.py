"""What came out of two runs: records go in, and a comparison comes out. Nothing here starts a process."""

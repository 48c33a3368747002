"""Starting a launch again from a checkpoint."""

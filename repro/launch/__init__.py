"""What one start means: its launcher, its topology, its trainer, its settings, and its inputs and outputs."""

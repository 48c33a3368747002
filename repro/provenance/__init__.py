"""What a run stood on: its code, packages, hardware and input files."""

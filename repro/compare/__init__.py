"""Two plans or two runs: where they differ."""

"""The run store: what ran, on what, and what came of it. docs/records.md describes the format."""

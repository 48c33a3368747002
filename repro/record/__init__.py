"""The run store and the reader of its records. docs/reference/records.md describes the format."""

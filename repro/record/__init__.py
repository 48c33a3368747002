"""The run store and the reader of its records. docs/records.md describes the format."""

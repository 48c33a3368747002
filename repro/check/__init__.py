"""Faults that are found before the job starts."""

"""Finding secrets, and hiding them in texts, streams and stored logs."""

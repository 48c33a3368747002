"""`repro init`: taking a repository from nothing to golden tests in CI."""

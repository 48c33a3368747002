"""Paths as text."""


def is_under(path: str, *folders: str) -> bool:
    return f"{path}/".startswith(tuple(f"{folder.rstrip('/')}/" for folder in folders))

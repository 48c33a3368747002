"""Errors that reach the user as one message, with no traceback."""

from collections.abc import Callable

from repro import messages


class ReproError(Exception):
    """A failure whose message names the cause and the fix."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


class MissingSetting(ReproError):
    """A required option or variable is empty. The wording is the original scripts' interface."""

    def __init__(self, name: str) -> None:
        super().__init__(f"Please set {name}")


def guarded(command: Callable[[], int]) -> int:
    """Turn what is not a bug of ours into a message and an exit status."""
    try:
        return command()
    except ReproError as error:
        messages.error(str(error))
        return error.status
    except KeyboardInterrupt:
        return 130

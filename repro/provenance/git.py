"""Asking git, within a time limit and with bounded memory."""

from __future__ import annotations

import os
import subprocess
import tempfile

_SECONDS = 60
_TIMED_OUT = 124
# Without optional locks, the nodes of a job do not get in each other's way. Git streams a file over the threshold.
_OPTIONS = ("--no-optional-locks", "--literal-pathspecs", "-c", "core.bigFileThreshold=1m", "-c", "core.quotePath=off")


class GitFailed(Exception):
    """With the first line that git printed."""


def git(folder: str, *arguments: str, limit: int = -1) -> str:
    """Its output, or the first `limit` bytes."""
    argv = ["timeout", str(_SECONDS), "git", *_OPTIONS, "-C", folder, *arguments]
    try:
        with (
            tempfile.TemporaryFile() as errors,
            subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors) as process,
        ):
            assert process.stdout
            output = process.stdout.read(limit)
            process.stdout.close()
            if len(output) == limit or process.wait() == 0:
                return os.fsdecode(output)
            errors.seek(0)
            said = os.fsdecode(errors.readline()).strip()
    except OSError as error:
        raise GitFailed(error.strerror) from None
    raise GitFailed(f"it took over {_SECONDS} s" if process.returncode == _TIMED_OUT else said)

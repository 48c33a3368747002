"""What is submitted, and asking a scheduler's own command."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from repro.errors import ReproError
from repro.masking.secrets import mask_text

_ANSWER_SECONDS = 120


class Submission(NamedTuple):
    # Its name, and its first word.
    target: str
    first_word: str
    # What follows `repro node` on each node.
    words: Sequence[str]
    nodes: int
    # "gpus" or "npus", and how many on each node.
    devices: tuple[str, int] | None
    grace: float
    # Then `words` follow `repro test`, which runs once and starts each run on all nodes.
    is_a_test: bool = False


class JobState(NamedTuple):
    # As a record has it.
    status: str
    exit_status: int | None = None
    log: str | None = None


def call(argv: Sequence[str], environ: Mapping[str, str], text: str = "") -> str:
    """Its output. Its failure is told in its own words."""
    try:
        done = subprocess.run(argv, input=os.fsencode(text), env=environ, capture_output=True, timeout=_ANSWER_SECONDS)
    except OSError as error:
        advice = "run this where the cluster's own commands work; --dry-run only prints the job"
        raise ReproError(f"cannot run {argv[0]}: {error.strerror}; {advice}", 127) from None
    except subprocess.TimeoutExpired:
        raise ReproError(f"{argv[0]} gave no answer in {_ANSWER_SECONDS} s; is the cluster up?") from None
    if done.returncode:
        raise ReproError(f"{argv[0]} failed: {mask_text(os.fsdecode(done.stderr or done.stdout).strip())}")
    return os.fsdecode(done.stdout)

"""Calling `repro verify` from a test."""

from __future__ import annotations

import json
import os
import shlex
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from repro.testing.goldens import SETTINGS, as_words


class Verdict(NamedTuple):
    has_failed: bool
    # As the command prints it, and its JSON.
    text: str
    document: dict[str, Any]


def resize_flags(values: Mapping[str, object] | None, processes: int | None) -> list[str]:
    flags = [f"--set={name}={word}" for name, word in as_words(values).items()]
    return [*flags, f"--processes={processes}"] if processes else flags


def verdict_of(
    config: pytest.Config,
    store: Path,
    options: Sequence[str],
    words: Iterable[object],
    env: Mapping[str, object],
    cwd: str | Path,
) -> Verdict:
    """In a process of its own, since a run handles signals. pytest shows its standard error on a failure."""
    settings = config.stash[SETTINGS]
    variables = {name: str(value) for name, value in {"REPRO_HOME": store, **settings.env, **env}.items()}
    done = subprocess.run(
        [sys.executable, "-m", "repro", "verify", "--format=json", *options, "--", *map(str, words)],
        cwd=settings.root / cwd,
        env={**os.environ, **variables},
        stdout=subprocess.PIPE,
    )
    document = json.loads(done.stdout or '{"lines": ["repro verify could not judge the run; its error is below"]}')
    lines = list(document["lines"])
    if done.returncode:
        lines.append("In a test, each option of repro is a keyword, as in `resume_args=...` or `deterministic=True`.")
    if runs := document.get("runs"):
        lines.append(f"To see a run: REPRO_HOME={shlex.quote(variables['REPRO_HOME'])} repro show {runs[-1]}")
    return Verdict(bool(done.returncode), "\n".join(lines), document)

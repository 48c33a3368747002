"""What a script is run with."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from repro.compat.files import read_shell_file
from repro.trace.session import Probe

LEVELS = ("namespaces", "landlock")
DEFAULT_SECONDS = 20
SIZE_LIMIT_BYTES = 8 << 20


class Resize(NamedTuple):
    """What `--set` and `--processes` ask of each launch."""

    values: Mapping[str, str]
    processes: int | None = None


@dataclass(frozen=True)
class Setup:
    script: str
    args: Sequence[str]
    cwd: Path
    environ: Mapping[str, str]
    launchers: Sequence[str] = ()
    # A level, "auto" for the strongest that works, or "none".
    sandbox: str = "auto"
    timeout: float = DEFAULT_SECONDS
    # Give the clock, the host name and $RANDOM fixed values.
    stable: bool = False
    # The variables of `--env`, which count as the target's own.
    typed_variables: Sequence[str] = ()
    # How a later attempt differs from the first.
    forgiven: Sequence[str] = ()
    moved: bool = False
    mirrored: bool = False
    probe: Probe | None = None
    # For `timeout 60 bash -x train.sh`: the words before bash, and bash's own options in place of the #! line's.
    wrappers: Sequence[str] = ()
    bash_options: Sequence[str] | None = None
    # Run this in place of the file's own text.
    text: str | None = None
    # Or call this inside the sandbox, with the environment.
    work: Callable[[Mapping[str, str]], int] | None = None
    # Also note each call of these programs, and of any by its path.
    watched: Sequence[str] = ()
    resize: Resize | None = None
    # For a golden: the project's folder. The commit is fixed too, and the effects of the project's scripts are noted.
    golden_root: Path | None = None

    def content(self) -> str:
        if self.text is not None:
            return self.text
        return os.fsdecode(read_shell_file(self.cwd / self.script, SIZE_LIMIT_BYTES))

"""What a script is run with."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from repro.trace.session import Probe

LEVELS = ("namespaces", "landlock")
DEFAULT_SECONDS = 20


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
    # How a later attempt differs from the first.
    forgiven: Sequence[str] = ()
    moved: bool = False
    mirrored: bool = False
    probe: Probe | None = None
    # Run this in place of the file's own text.
    text: str | None = None
    # Or call this inside the sandbox, with the environment.
    work: Callable[[Mapping[str, str]], int] | None = None
    # Also note each call of these programs, and of any by its path.
    watched: Sequence[str] = ()

"""The kinds of step. Paths are absolute. After a failed step, only those marked `always` run."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from repro.plan.environment import EnvChange


class ConfigFile(NamedTuple):
    """A config that a launch reads, without its secrets."""

    path: str
    # The setting that names it, or Hydra's group.
    named_by: str
    # Each key with its value; None for a file that is compared as text.
    values: tuple[tuple[str, str], ...] | None
    text: str = ""


@dataclass(frozen=True)
class Launch:
    """Starts the trainer."""

    kind: ClassVar[str] = "launch"
    argv: tuple[str, ...]
    cwd: str
    env: tuple[EnvChange, ...] = ()
    log: str | None = None
    raise_core_limit: bool = False
    print_program_path: bool = False
    failure_line: str | None = None
    # A file that takes its standard output alone, where that is data rather than a log.
    output: str | None = None
    # The only kind of device that the trainer runs on, where a recipe knows it.
    device: str | None = None
    # From a trace. Each output goes to files, to the "terminal", or into a "pipe" that the script reads.
    source: str | None = None
    line: int | None = None
    background: bool = False
    stdout: tuple[str, ...] = ()
    stderr: tuple[str, ...] = ()
    # It adds to its log, and does not move an earlier one aside.
    appends: bool = False
    # Its errors go here, and not to the log.
    error_log: str | None = None
    # None where the plan does not cover them.
    configs: tuple[ConfigFile, ...] | None = None
    # The files among its words as a trace's sandbox had them, since the script may write them. They are never rendered.
    traced_files: tuple[tuple[str, bytes], ...] = field(default=(), repr=False, compare=False)


@dataclass(frozen=True)
class Command:
    """Runs a helper program."""

    kind: ClassVar[str] = "command"
    argv: tuple[str, ...]
    cwd: str
    env: tuple[EnvChange, ...] = ()
    log: str | None = None
    # A folder that the program deletes and fills again; unless `overwrite`, it must be ours.
    replaces: str | None = None
    overwrite: bool = False
    # For programs whose exit status says nothing.
    success_file: str | None = None
    failure_file: str | None = None
    # The run goes on whatever its status, as a script without `set -e` does.
    may_fail: bool = False


@dataclass(frozen=True)
class Echo:
    """Prints a line."""

    kind: ClassVar[str] = "echo"
    line: str


@dataclass(frozen=True)
class Mkdir:
    """Makes a folder, and those above it."""

    kind: ClassVar[str] = "mkdir"
    path: str
    git_ignored: bool = False


@dataclass(frozen=True)
class Download:
    """Fills `folder` from a tar archive. A folder with the user's own files is used as it is, unless `overwrite`."""

    kind: ClassVar[str] = "download"
    url: str
    folder: str
    # The archive's top folder, whose contents become those of `folder`.
    archive_root: str
    overwrite: bool = False
    # An empty file that tells the trainer the folder is ready.
    success_file: str | None = None


@dataclass(frozen=True)
class Chmod:
    """Sets the modes of what this run wrote at or under `path`."""

    kind: ClassVar[str] = "chmod"
    path: str
    file_mode: str
    dir_mode: str | None = None
    always: bool = True


@dataclass(frozen=True)
class Summary:
    """Prints the throughput that a log shows."""

    kind: ClassVar[str] = "summary"
    log: str
    global_batch_size: int


@dataclass(frozen=True)
class Recorded:
    """What a traced script would also do, or found missing. It was not carried out."""

    kind: ClassVar[str] = "recorded"
    effect: str
    argv: tuple[str, ...]
    cwd: str
    source: str
    line: int | None


@dataclass(frozen=True)
class Ulimit:
    """Sets a limit for the later steps, as bash's `ulimit FLAG VALUE`."""

    kind: ClassVar[str] = "ulimit"
    flag: str
    value: str


@dataclass(frozen=True)
class _Mark:
    """A step with no fields. They share this, since each dataclass slows the start."""

    kind: ClassVar[str]


class CatchUp(_Mark):
    """The later steps depend on what the earlier ones do. A run plans them here; until then they are a guess."""

    kind = "catch-up"


@dataclass(frozen=True)
class Background:
    """The steps up to the matching Foreground are one job, which runs beside the later steps."""

    kind: ClassVar[str] = "background"
    # Its number in the plan, by which later steps name its process id.
    job: int = 0


class Foreground(_Mark):
    kind = "foreground"


class Wait(_Mark):
    """For every job."""

    kind = "wait"


Step = (
    Launch
    | Command
    | Recorded
    | Echo
    | Mkdir
    | Download
    | Chmod
    | Summary
    | Ulimit
    | CatchUp
    | Background
    | Foreground
    | Wait
)

"""The options and the store that the commands for runs share."""

from __future__ import annotations

import argparse
import math
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from repro.cli.caller import caller_environ, current_folder
from repro.cli.parser import seconds
from repro.compat.numbers import as_float
from repro.errors import ReproError
from repro.probe.options import LEVELS, Options
from repro.record.model import Run
from repro.record.store import LAST, Listing, Store

if TYPE_CHECKING:
    from repro.run.observer import RunOptions

RUN_HELP = "an id, its start or its last part; `last` or `last~N`; a name; or an archive. `RUN:N` is of a sweep"
_LONGEST_LABEL = 200


def caller_store() -> Store:
    return Store(current_folder(), caller_environ())


def current_listing() -> Listing:
    listing = caller_store().listing()
    ask_schedulers(listing.runs)
    return listing


def ask_schedulers(runs: Sequence[Run]) -> None:
    if any(run.submission for run in runs):
        from repro.cluster.jobs import refresh

        refresh(runs, caller_environ())


def add_run_options(parser: argparse.ArgumentParser, probe: str = "light") -> None:
    add = parser.add_argument
    add("--grace", metavar="SECONDS", type=seconds, help="kill the run so long after it is asked to stop")
    add("--stall-timeout", metavar="SECONDS", type=seconds, help="stop a run that makes no progress for so long")
    add("--stop-on-nan", action="store_true", help="end the run with status 1 once its loss is not finite")
    add("--deterministic", action="store_true", help="seed torch or Paddle, and set the device's switches")
    add("--probe", choices=LEVELS, help=f"how much to record from inside the trainer (default: {probe})")
    add("--no-check", action="store_true", help="launch even if the quick checks find an error")
    _add_labels(parser)


def _add_labels(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--name", type=_name, help="what to call the run, in `repro runs` and in place of its id")
    parser.add_argument("--tag", type=_label, action="append", default=[], help="give it this tag; may be repeated")


def _label(text: str) -> str:
    if not 0 < len(text.strip()) <= _LONGEST_LABEL:
        raise argparse.ArgumentTypeError(f"it must have 1 to {_LONGEST_LABEL} characters")
    return text.strip()


def _name(text: str) -> str:
    if re.fullmatch(LAST, name := _label(text)):
        raise argparse.ArgumentTypeError(f"{name} always means one of the newest runs; choose another name")
    return name


def labels_from(options: argparse.Namespace) -> dict[str, object]:
    given = {"name": options.name, "tags": list(dict.fromkeys(options.tag))}
    return {name: value for name, value in given.items() if value}


def add_output_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--in-place", action="store_true", help="leave the output where the target puts it, and protect no file")
    add("--output", metavar="DIR", type=lambda text: Path(text).absolute(), help="where to make the fresh folder")


def with_attached_resume_args(argv: list[str]) -> list[str]:
    """argparse takes a value such as `--resume`, or `--init={checkpoint}`, for an option."""
    if "--resume-args" not in argv[:-1]:
        return argv
    at = argv.index("--resume-args")
    return [*argv[:at], f"--resume-args={argv[at + 1]}", *argv[at + 2 :]]


def add_resume_args(parser: argparse.ArgumentParser) -> None:
    told = "the trainer's arguments for a resume, as in '--init {checkpoint}'"
    parser.add_argument("--resume-args", metavar="'ARGS'", type=_words, help=told)


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"cannot split it into words: {error}") from None


def add_rtol(parser: argparse.ArgumentParser) -> None:
    told = "the largest relative error that is still alike (default: by the number format)"
    parser.add_argument("--rtol", metavar="X", type=_tolerance, help=told)


def _tolerance(text: str) -> float:
    if (value := as_float(text)) is None or not 0 <= value < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 up, such as 1e-3")
    return value


def probe_of(level: str | None, default: str = "light") -> Options:
    """An entry point or a recipe has no option for it, so a variable may set it too."""
    level = level or caller_environ().get("REPRO_PROBE_LEVEL", "").strip().lower() or default
    if level not in LEVELS:
        raise ReproError(f"REPRO_PROBE_LEVEL is {level!r}; set it to {', '.join(LEVELS)}", 2)
    return Options(level)


def run_options_from(options: argparse.Namespace, command: Sequence[str], probe: str = "light") -> RunOptions:
    from repro.run.observer import RunOptions

    how = (options.grace, not options.no_check, options.stall_timeout, options.deterministic)
    return RunOptions(
        *how,
        caller_store(),
        command,
        labels_from(options),
        probe=probe_of(options.probe, probe),
        stops_on_nan=options.stop_on_nan,
    )

"""`repro test TARGET [ARGS]`."""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from repro import messages
from repro.cli.parser import CANNOT_JUDGE, count
from repro.cli.run_options import (
    add_output_options,
    add_resume_args,
    add_rtol,
    add_run_options,
    caller_store,
    run_options_from,
    with_attached_resume_args,
)
from repro.cli.script_options import ScriptParser, setup_from, setup_from_text
from repro.cluster.leading import led
from repro.errors import ReproError
from repro.record.holds import holding
from repro.run.process.signals import raising_on_stop
from repro.settings import TEST_NAMES
from repro.suite.base import base_tree
from repro.suite.forms import FORMS, as_junit
from repro.suite.results import Report
from repro.suite.running import Request, Suite
from repro.targets.target import target_of
from repro.trace.watchdog import with_watchdog
from repro.verify.trials import Trial

# The tests that need an option, each with it.
_OPTIONS = {"unchanged": "base", "alike": "versus"}


def parser_of_tests() -> ScriptParser:
    parser = ScriptParser("test", traces=False)
    add = parser.add_argument
    add("--only", metavar="NAME[,NAME]", type=_names, help=f"make only these of {', '.join(TEST_NAMES)}")
    add("--base", metavar="REV", help="also train this git revision, and compare the two exactly")
    add("--versus", metavar="'TARGET ARGS'", help="also compare with another launch that should train alike")
    add_resume_args(parser)
    add("--steps", metavar="N", type=count, help="stop each run after N steps, and cut nothing else short")
    add("--strict", action="store_true", help="fail on a warning too")
    add("--junit", metavar="FILE", type=Path, help="also write the results as JUnit XML")
    add("--format", choices=list(FORMS), default="text")
    add_rtol(parser)
    parser.add_resize()
    add_output_options(parser)
    add_run_options(parser, "full")
    parser.add_target("TARGET")
    return parser


def _names(text: str) -> list[str]:
    names = text.lower().replace(",", " ").split()
    if not names or not set(TEST_NAMES).issuperset(names):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of tests; choose from {', '.join(TEST_NAMES)}")
    return names


def parsed(argv: list[str]) -> argparse.Namespace:
    parser = parser_of_tests()
    options = parser.parse_args(with_attached_resume_args(argv))
    options.words = parser.target(options)
    given = [name for name in TEST_NAMES if name not in _OPTIONS or (getattr(options, _OPTIONS[name]) or "").strip()]
    for name in set(options.only or ()).difference(given):
        parser.error(f"the test {name} needs --{_OPTIONS[name]}")
    options.only = options.only or given
    if options.probe in ("off", "light"):
        parser.error(f"the tests need more than --probe {options.probe}; leave it out")
    if options.rtol is not None and not options.versus:
        parser.error("--rtol is for --versus; every other comparison is exact")
    if options.junit and (options.junit.is_dir() or not os.access(_nearest_folder(options.junit), os.W_OK)):
        parser.error(f"cannot write {options.junit}; name another file with --junit")
    return options


def _nearest_folder(path: Path) -> Path:
    return next(folder for folder in path.absolute().parents if folder.exists())


def main(argv: list[str]) -> int:
    options = parsed(argv)
    work = partial(_test, options, ["test", *argv])
    # A protected run has a watchdog of its own.
    return with_watchdog(work) if options.in_place else work()


def _test(options: argparse.Namespace, command: list[str]) -> int:
    try:
        with raising_on_stop():
            report = _report(options, command)
        messages.say(FORMS[options.format](report))
        if options.junit:
            options.junit.parent.mkdir(parents=True, exist_ok=True)
            options.junit.write_bytes(as_junit(report))
    except (ReproError, OSError) as error:
        raise ReproError(str(error), CANNOT_JUDGE) from None
    return report.exit_status


def _report(options: argparse.Namespace, command: list[str]) -> Report:
    with ExitStack() as stack:
        store = stack.enter_context(holding(caller_store()))
        setup, run_options = led(setup_from(options, options.words), run_options_from(options, command, "full"))
        target = target_of(setup)
        trial = Trial(
            replace(run_options, probe=run_options.probe._replace(level="full")),
            store,
            steps=options.steps or target.most_steps(),
            in_place=options.in_place,
            output=options.output,
            progress=stack.enter_context(_progress()),
        )
        request = Request(options.only, options.resume_args, rtol=options.rtol, is_strict=options.strict)
        if "unchanged" in options.only:
            # The other nodes must see the copy too.
            parent = store.made("bases") if run_options.spread else None
            request = request._replace(base=stack.enter_context(base_tree(options.base, setup.cwd, parent)))
        if "alike" in options.only:
            other = replace(setup_from_text(options, options.versus), stable=False, environ=setup.environ)
            request = request._replace(versus=target_of(other))
        return Suite(target, trial, request).run()


@contextmanager
def _progress() -> Iterator[Callable[[int, str], None]]:
    """A run's own standard error leads nowhere."""
    with open(os.dup(2), "w", errors="backslashreplace") as terminal:
        yield lambda number, purpose: messages.write(
            terminal, messages.printable(f"repro: run {number}: {purpose}") + "\n"
        )

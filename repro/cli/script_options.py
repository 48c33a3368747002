"""The options that the commands for scripts share."""

from __future__ import annotations

import argparse
import os
import shlex
from collections.abc import Sequence
from dataclasses import replace

from repro.cli.caller import caller_environ, current_folder
from repro.cli.parser import Parser, count, seconds
from repro.errors import ReproError
from repro.plan.environment import apply_changes, env_override
from repro.settings import check_launcher, load_settings
from repro.trace.setup import DEFAULT_SECONDS, LEVELS, Resize, Setup


class ScriptParser(Parser):
    def __init__(self, command: str, traces: bool = True) -> None:
        super().__init__(command)
        add = self.add_argument
        add("--workdir", metavar="DIR", help="where scripts start, and are found from (default: the current directory)")
        add("--env", metavar="NAME=VALUE", action="append", default=[], help="give scripts this variable")
        add("--launcher", metavar="NAME", action="append", default=[], help="count this program as a launcher too")
        self.set_defaults(set=[], processes=None)
        if not traces:
            self.set_defaults(timeout=DEFAULT_SECONDS, sandbox="auto")
            return
        add(
            "--timeout",
            metavar="SECONDS",
            type=seconds,
            default=DEFAULT_SECONDS,
            help="limit of a trace (default: %(default)s)",
        )
        add(
            "--sandbox",
            choices=["auto", *LEVELS],
            default="auto",
            help="level of a trace's sandbox (default: the strongest)",
        )
        add(
            "--no-sandbox",
            dest="sandbox",
            action="store_const",
            const="none",
            help="trace with none: the script can do harm",
        )

    def add_resize(self) -> None:
        told = "change a flag, a Hydra key or a config's key of the trainer; may be repeated"
        self.add_argument("--set", metavar="NAME=VALUE", type=_assignment, action="append", default=[], help=told)
        self.add_argument("--processes", metavar="N", type=count, help="let the launcher start so many on each node")

    def add_target(self, name: str) -> None:
        self.add_argument(
            "words", metavar=f"{name} [ARGS]", nargs=argparse.REMAINDER, help="all that follows is its own"
        )

    def target(self, options: argparse.Namespace) -> list[str]:
        words: list[str] = options.words[options.words[:1] == ["--"] :]
        return words or self.error("name a script, a command or a recipe")


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE, such as model.layers=2")
    return name, value


def resize_from(options: argparse.Namespace) -> Resize | None:
    return Resize(dict(options.set), options.processes) if options.set or options.processes else None


def setup_from(options: argparse.Namespace, words: Sequence[str], stable: bool = False) -> Setup:
    cwd = (current_folder() / (options.workdir or "")).resolve()
    if not cwd.is_dir():
        raise ReproError(f"--workdir {options.workdir!r} is not a folder")
    typed = list(map(env_override, options.env))
    environ = apply_changes(typed, caller_environ())
    launchers = (*load_settings(cwd).launchers, *map(check_launcher, options.launcher))
    setup = Setup(words[0], tuple(words[1:]), cwd, environ, launchers, options.sandbox, options.timeout, stable)
    return replace(setup, typed_variables=[change.name for change in typed], resize=resize_from(options))


def setup_from_text(options: argparse.Namespace, text: str, shared_args: Sequence[str] = ()) -> Setup:
    """For one of several targets: in one word with its arguments, and with one clock and one $RANDOM for all."""
    try:
        words = [text] if os.path.exists(os.path.join(options.workdir or "", text)) else shlex.split(text)
    except ValueError as error:
        raise ReproError(f"cannot split a target into words: {error}") from None
    return setup_from(options, [*(words or [text]), *shared_args], stable=True)

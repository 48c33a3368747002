"""`repro submit slurm|kubernetes TARGET [ARGS]`."""

from __future__ import annotations

import argparse
import importlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from repro import messages
from repro.cli.caller import caller_environ
from repro.cli.node import add_node_options, devices_of
from repro.cli.parser import Parser, count
from repro.cli.run_options import caller_store, labels_from
from repro.cli.script_options import ScriptParser
from repro.cluster import jobs
from repro.cluster.submission import Submission
from repro.compat.allocation import MOST_NODES
from repro.errors import ReproError
from repro.launch.command import CommandLine
from repro.plan import Plan
from repro.plan.environment import env_override
from repro.recipes import RECIPES, load_recipe
from repro.recipes.arguments import read_options
from repro.recipes.planning import arguments_of
from repro.record.holds import holding
from repro.record.model import Record
from repro.run.observer import DEFAULT_GRACE_SECONDS
from repro.targets.target import RecipeTarget, Target

DEVICE_FLAGS = ("--gpus", "--npus")
_FOR_THE_NODES = (
    "env",
    "launcher",
    "grace",
    "probe",
    "stall_timeout",
    "node_check_timeout",
    "deterministic",
    "stop_on_nan",
    "no_check",
    "gpus",
    "npus",
    "if_changed",
)
_ONLY_FOR_NODES = ("node_check_timeout", "gpus", "npus", "if_changed")


def main(argv: list[str]) -> int:
    chooser = Parser("submit")
    chooser.add_argument("scheduler", choices=["slurm", "kubernetes"], help="each has its own --help")
    scheduler = chooser.parse_args(argv[:1]).scheduler
    return int(importlib.import_module(f"repro.cli.submit_{scheduler}").main(argv[1:]))


def submit_parser(scheduler: str) -> ScriptParser:
    parser = ScriptParser(f"submit {scheduler}", traces=False)
    parser.add_argument("-N", "--nodes", type=count, help="default: 1")
    parser.add_argument("--dry-run", action="store_true", help="print the job, and submit nothing")
    parser.add_argument("--wait", action="store_true", help="wait for the job, and give its exit status")
    add_node_options(parser)
    return parser


def setting_words(settings: Mapping[str, object], with_devices: bool) -> list[str]:
    """A project's defaults as options, to stand before the typed ones. Typed devices replace those of either kind."""
    words = []
    for key, value in settings.items():
        flag = "--" + key.lower().replace("_", "-")
        if with_devices or not flag.startswith(DEVICE_FLAGS):
            values = value if isinstance(value, list) else [value]
            words += [flag if one is True else f"{flag}={one}" for one in values if one is not False]
    return words


def submission_from(options: argparse.Namespace, words: Sequence[str], found: Target | None) -> Submission:
    """What is wrong whatever the node is refused now, rather than after the queue. An image's target is not `found`."""
    target, *args = words
    nodes, workdir = options.nodes or 1, found.setup.cwd if found else None
    if nodes > MOST_NODES:
        raise ReproError(f"--nodes must be at most {MOST_NODES:,}", 2)
    list(map(env_override, options.env))
    if isinstance(found, RecipeTarget):
        _check_options(found.setup.script, found.setup.args, workdir)
    elif target in RECIPES:
        _check_options(target, args, workdir)
    grace = DEFAULT_GRACE_SECONDS if options.grace is None else options.grace
    return Submission(
        found.name if found else CommandLine(words, {}).name,
        target,
        [*_node_words(options), *(["--"] * target.startswith("-")), *words],
        nodes,
        devices_of(options),
        grace,
    )


def as_a_test(submission: Submission, options: argparse.Namespace, words: Sequence[str]) -> Submission:
    """`words` are those after `test`."""
    names = [name for name in _FOR_THE_NODES if name not in _ONLY_FOR_NODES]
    return submission._replace(words=[*_node_words(options, names), *words], is_a_test=True)


def _check_options(name: str, args: Sequence[str], workdir: Path | None) -> None:
    recipe = load_recipe(name, workdir)
    arguments = arguments_of(recipe, args)
    common = arguments.common
    printing = {"--dry-run": common.dry_run, "--format": common.format, "--shell": common.shell, "--help": common.help}
    if flag := next((flag for flag, value in printing.items() if value), None):
        raise ReproError(f"{flag} goes before the target, since it is for `repro submit` itself", 2)
    if workdir or not common.config:
        read_options(recipe.options, arguments, {**caller_environ(), "SLURM_JOB_ID": ""}, workdir or Path())


def _node_words(options: argparse.Namespace, names: Sequence[str] = _FOR_THE_NODES) -> Iterator[str]:
    for name in names:
        value, flag = getattr(options, name), "--" + name.replace("_", "-")
        if value is True:
            yield flag
        elif isinstance(value, list):
            yield from (word for one in value for word in (flag, one))
        elif value is not None and value is not False:
            yield f"{flag}={value}" if isinstance(value, str) else f"{flag}={value:g}"


def hand_in(
    send: Callable[[], dict[str, str]],
    submission: Submission,
    workdir: str,
    command: list[str],
    options: argparse.Namespace,
    has_our_files: bool = True,
) -> int:
    wait, plan = options.wait, Plan(submission.target, (), workdir=workdir)
    with holding(caller_store()) as store:
        recorder = jobs.new_recorder(store, plan, command, caller_environ())
        snapshot = jobs.snapshot_for(recorder, store, workdir) if has_our_files else None
        # Before it is sent, so that no node's record is older.
        started = time.time()
        job = send()
        details = {"scheduler": job, "started": started, "job": {"nodes": submission.nodes}}
        recorder.start(command, {"status": "submitted", "submission": True, **details, **labels_from(options)})
        if snapshot:
            recorder.add_snapshot(snapshot)
    (messages.note if wait else messages.say)(f"Submitted {job['name']} job {job['job']}, as the run {recorder.id}")
    if not wait:
        return 0
    try:
        return jobs.follow(job, Record(str(recorder.folder)) if recorder.folder else None, caller_environ())
    except KeyboardInterrupt:
        messages.note(f"repro: the job goes on; `repro cancel {recorder.id}` ends it")
        raise

"""`repro COMMAND`."""

from __future__ import annotations

import gc
import importlib
import sys
from collections.abc import Sequence

from repro import __version__, messages
from repro.errors import ReproError, guarded
from repro.recipes import RECIPES

COMMANDS = {
    "init": "Find a repository's launch scripts, and give them golden tests and a CI workflow",
    "trace": "Show what a bash script or a command would launch, without starting it",
    "run": "Run a command, an unedited script or a recipe, and give the trainer's true exit status",
    "check": "Find the faults of a launch before it starts",
    "diff": "Compare two scripts, commands, recipes, saved plans or runs",
    "verify": "Tell whether a target repeats, resumes, or trains as another launch does",
    "submit": "Launch a target on every node, through Slurm or Kubernetes",
    "cancel": "End a submitted job or a running run",
    "node": "What a submitted job runs on each node",
    "runs": "List the recorded runs, or rank them by a metric",
    "show": "Show a run: its summary, its metrics, and why it failed",
    "stacks": "Show where each rank of a live run stands; the run goes on",
    "replay": "Launch a recorded run again, and compare the losses",
    "restore": "Write a run's code, its pinned packages and its command into a folder",
    "report": "Write one HTML page that compares runs",
    "export": "Pack a run into one archive",
    "prune": "Delete the records of old runs",
    "port": "Write a Python recipe from a bash script, and prove that it launches the same",
    "doctor": "Show the devices and frameworks here, and what each recipe still lacks",
    "selftest": "Test a device with the four smoke trainers, and write one file with the result",
    "helpers": "Print the folder that holds parse_options.sh and pglbox_util.sh",
}


def main(argv: Sequence[str] | None = None) -> int:
    if argv is not None:
        return guarded(lambda: _dispatch(list(argv)))
    # Looking for cycles among what the imports make, and again at the exit, is a good part of a dry run.
    gc.set_threshold(50_000)
    status = guarded(lambda: _dispatch(sys.argv[1:]))
    gc.freeze()
    return status


def _dispatch(argv: list[str]) -> int:
    name = argv[0] if argv else ""
    if name in RECIPES:
        from repro.cli.recipe import run_recipe

        return run_recipe(name, argv[1:])
    if name in COMMANDS:
        return int(importlib.import_module(f"repro.cli.{name}").main(argv[1:]))
    if name == "--version":
        messages.say(f"repro {__version__}")
    elif name in ("-h", "--help"):
        messages.say(_usage())
    elif not name:
        messages.note(_usage())
        return 1
    else:
        raise ReproError(f"unknown command {name!r}; choose from {', '.join([*RECIPES, *COMMANDS])}")
    return 0


def _usage() -> str:
    lines = ["Usage: repro RECIPE [OPTIONS] [-- TRAINER_ARGS]", "       repro COMMAND [ARGS]"]
    for title, entries in (("Recipes", RECIPES), ("Commands", COMMANDS)):
        lines += ["", f"{title}:", *(f"  {name:<15}{summary}" for name, summary in entries.items())]
    return "\n".join([*lines, "", "Each takes --help. `repro zipformer --smoke` trains a tiny model here."])

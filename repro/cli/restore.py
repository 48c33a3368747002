"""`repro restore RUN DIR`."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from pathlib import Path

from repro import messages
from repro.cli.caller import caller_environ
from repro.cli.parser import Parser
from repro.cli.run_options import RUN_HELP, caller_store
from repro.diff.runs import TRAINING_VARIABLES
from repro.errors import ReproError
from repro.messages import counted, printable
from repro.plan import EnvChange, Plan
from repro.plan.shell_form import omissions, render_shell
from repro.record.model import Record
from repro.replay.relocation import Relocation, inside_of, with_generated_configs
from repro.replay.replaying import node_of
from repro.replay.requirements import ENVIRONMENT, REQUIREMENTS, build_environment, missing_advice, requirement_lines
from repro.replay.restoring import OUTSIDE, confine_links, shortcomings, snapshot_of, write_tree

COMMAND = "repro-command.sh"
_MOST_NAMED_LINKS = 20


def main(argv: list[str]) -> int:
    parser = Parser("restore")
    parser.add_argument("--venv", action="store_true", help=f"also build DIR/{ENVIRONMENT} with uv or pip")
    parser.add_argument("run", metavar="RUN", help=RUN_HELP)
    parser.add_argument("folder", metavar="DIR", type=Path, help="a new or empty folder")
    options, environ = parser.parse_args(argv), caller_environ()
    run, tree = caller_store().find(options.run), options.folder.resolve()
    record, snapshot = node_of(run, options.run), snapshot_of(run.first)
    try:
        if tree.exists() and any(tree.iterdir()):
            raise ReproError(
                f"{options.folder} is not empty, and nothing is restored over other files; name a new folder", 2
            )
        tree.mkdir(parents=True, exist_ok=True)
        write_tree(snapshot, tree)
        links = confine_links(snapshot, tree, (ENVIRONMENT, REQUIREMENTS, COMMAND))
        plan = _plan_in(tree, record, options.venv)
        _write_new(tree / REQUIREMENTS, "".join(f"{line}\n" for line in requirement_lines(record, snapshot)), 0o666)
        _write_new(tree / COMMAND, f"#!/bin/bash\nset -e\n{render_shell(plan, 'bash')}\n", 0o777)
    except OSError as error:
        raise ReproError(f"cannot restore to {error.filename or tree}: {error.strerror}", 2) from None
    for line in (*shortcomings(snapshot), *omissions(plan)):
        messages.warn(printable(line))
    if links:
        named = messages.some([f"{name} -> {target}" for name, target in links.items()], _MOST_NAMED_LINKS)
        advice = "where the run only reads through one, make it again with `ln -s`"
        messages.warn(
            printable(f"not restored, since a write through the link could leave the folder: {named}; {advice}")
        )
    version = str(record.provenance["python"].get("version"))
    missing = build_environment(tree, version, environ) if options.venv else []
    count = len(snapshot.files) - len(links)
    files = counted(count, "file")
    messages.say(f"Restored {files} of {record.id} to {options.folder}, with {REQUIREMENTS} and {COMMAND}.")
    if data := [str(one.get("path")) for one in _data_of(record)]:
        messages.say(printable(f"Data and weights are not stored. The run read {messages.some(data, 5)}."))
    if missing:
        raise ReproError(missing_advice(missing))
    return 0


def _data_of(record: Record) -> list[dict[str, object]]:
    entries = (*record.provenance["inputs"].values(), *record.provenance["observed"].values())
    return [entry for entry in entries if entry.get("role") in ("data", "model")]


def _plan_in(tree: Path, record: Record, has_environment: bool) -> Plan:
    relocation = Relocation(record, caller_environ(), tree / inside_of(record), tree)
    relocation.programs = tree / ENVIRONMENT / "bin" if has_environment else None
    inherited = relocation.environ(record.environment)
    variables = [name for name in record.environment if re.match(TRAINING_VARIABLES, name) and name[:3] != "LD_"]
    first = tuple(
        EnvChange("set", name, inherited[name]) for name in variables if name in inherited and name.isidentifier()
    )
    moved = [relocation.launch(launch) for launch in record.plan.launches]
    launches = list(with_generated_configs(record.plan.launches, moved, tree / OUTSIDE))
    launches[:1] = [replace(launch, env=(*first, *launch.env)) for launch in launches[:1]]
    for launch in (launch for launch in launches if Path(launch.cwd).resolve().is_relative_to(tree)):
        os.makedirs(launch.cwd, exist_ok=True)
    return Plan(record.plan.target, tuple(launches), workdir=str(relocation.workdir))


def _write_new(path: Path, text: str, mode: int) -> None:
    """The snapshot of a run in a restored folder has one already."""
    path.unlink(missing_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        file.write(os.fsencode(text))

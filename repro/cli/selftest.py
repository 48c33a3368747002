"""`repro selftest`."""

from __future__ import annotations

import json
import os
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from repro import __version__, messages
from repro.cli.caller import caller_environ
from repro.cli.doctor import report_lines
from repro.cli.parser import CANNOT_JUDGE, Parser
from repro.devices.detect import best_device, probe
from repro.devices.kinds import KINDS
from repro.devices.machine import Machine
from repro.doctor.machine import examine
from repro.errors import ReproError
from repro.messages import printable
from repro.recipes import RECIPES
from repro.recipes.kit.context import Context
from repro.record.archive import export
from repro.record.store import Store
from repro.run.process.signals import raising_on_stop
from repro.selftest.running import Result, results_of

_STATUSES = {"passed": 0, "failed": 1, "incomplete": CANNOT_JUDGE}


def main(argv: list[str]) -> int:
    parser = Parser("selftest")
    parser.add_format()
    add = parser.add_argument
    add("--device", type=str.lower, choices=["auto", *KINDS], default="auto", help="default: the best that is usable")
    add("--recipe", action="append", choices=list(RECIPES), help="test only this one; may be repeated")
    add("-o", "--output", metavar="FILE.zip", type=Path, help="a new file for the report, the logs and the runs")
    options = parser.parse_args(argv)
    machine, recipes = Machine(caller_environ()), list(dict.fromkeys(options.recipe or RECIPES))
    device = _chosen(machine) if options.device == "auto" else options.device
    with raising_on_stop(), TemporaryDirectory(prefix="repro-selftest-") as name:
        if options.output:
            _require_new(options.output)
        folder, results = Path(name).resolve(), []
        tell = messages.note if options.format == "json" else messages.say
        tell(f"Testing {', '.join(recipes)} on {device}. This takes a few minutes.")
        for result in _results(recipes, device, machine, folder):
            results.append(result)
            tell(_line(result))
        verdict, told = _verdict(results, device)
        rows = [result._asdict() for result in results]
        document = {"repro": __version__, "device": device, "verdict": verdict, "message": told, "checks": rows}
        if options.output:
            (folder / "result.json").write_text(json.dumps(document, indent=2))
            (folder / "result.txt").write_text("\n".join([*map(_line, results), told, ""]))
            (folder / "doctor.txt").write_text("\n".join(report_lines(examine(Context(folder, machine.environ)))))
            with options.output.open("xb") as file:
                _pack(folder, file)
            tell(f"Wrote {options.output}")
    messages.say(json.dumps(document, indent=2) if options.format == "json" else told)
    return _STATUSES[verdict]


def _chosen(machine: Machine) -> str:
    kind, _, passed_over = best_device(machine, "torch")
    for reason in passed_over:
        messages.warn(reason)
    return kind.name


def _require_new(path: Path) -> None:
    """Before the minutes are spent."""
    if os.path.lexists(path):
        raise ReproError(f"{path} exists; name another file with -o", CANNOT_JUDGE)
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise ReproError(f"cannot write into {path.parent}; name another file with -o", CANNOT_JUDGE)


def _results(recipes: Sequence[str], device: str, machine: Machine, folder: Path) -> Iterable[Result]:
    if lack := probe(KINDS[device], machine).lack:
        return [Result(recipe, "all", "not-run", str(lack)) for recipe in recipes]
    return results_of(recipes, device, machine, folder)


def _line(result: Result) -> str:
    return printable(f"{result.recipe:<14} {result.check:<12} {result.outcome.replace('-', ' '):<12} {result.message}")


def _verdict(results: Sequence[Result], device: str) -> tuple[str, str]:
    passed, failed, not_run = (
        [one for one in results if one.outcome == word] for word in ("passed", "failed", "not-run")
    )
    if failed:
        names = ", ".join(f"{one.recipe} {one.check}" for one in failed)
        return "failed", f"FAILED on {device}: {len(failed)} of {len(failed) + len(passed)} checks: {names}"
    if not passed:
        return "incomplete", f"COULD NOT JUDGE: no check ran on {device}"
    if not_run:
        names = ", ".join(one.recipe for one in not_run)
        told = f"{len(passed)} checks passed on {device}, and {names} did not run"
        return "incomplete", f"INCOMPLETE: {told}; install what is missing, or choose the others with --recipe"
    left_out = "".join(f"; {one.recipe} does not support it" for one in results if one.outcome == "unsupported")
    return "passed", f"PASSED on {device}: all {len(passed)} checks{left_out}"


def _pack(folder: Path, file: BinaryIO) -> None:
    """Without the checkpoints, and without the stores' keys."""
    for work in folder.glob("*/*/work"):
        for number, run in enumerate(Store(work, {}).listing().runs, 1):
            export(run, work.parent / f"run{number}.zip")
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for path in sorted([*folder.glob("*.*"), *folder.glob("*/*/*.*")]):
            archive.write(path, path.relative_to(folder))

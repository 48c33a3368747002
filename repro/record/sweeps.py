"""One training of a run that has several, as a record of its own."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from repro.errors import ReproError
from repro.messages import counted
from repro.plan import Launch
from repro.record.model import Record, Run


def narrowed(record: Record, launch: int, job: int | None = None) -> Record:
    """With only that launch in its plan and in what the probe saw."""
    view, probe = copy.copy(record), record.probe
    jobs = [one for one in probe.jobs if (one.launch, one.job) == (launch, job)]
    launches = record.plan.launches[launch - 1 : launch]
    steps = tuple(_of_the_job(one, jobs[0].overrides) if jobs else one for one in launches)
    view.plan, view.first_launch = replace(record.plan, steps=steps), launch
    view.digests = record.digests.of_launch(launch)
    view.probe = probe._replace(
        streams=[one._replace(launch=1) for one in probe.streams if (one.launch, one.job) == (launch, job)],
        trackers=[one._replace(launch=1) for one in probe.trackers if (one.launch, one.job) == (launch, job)],
        not_finite=[one._replace(launch=1) for one in probe.not_finite if (one.launch, None) == (launch, job)],
        jobs=[one._replace(launch=1) for one in jobs],
        settings={"1": jobs[0].settings if jobs else probe.settings.get(str(launch), {})},
    )
    return view


def _of_the_job(launch: Launch, overrides: Sequence[str]) -> Launch:
    from repro.launch.argv import parse_arguments
    from repro.launch.command import CommandLine

    at = CommandLine(launch.argv, {}).arguments_at
    arguments = parse_arguments(launch.argv, at)
    flags = [one for one in arguments if one.kind != "key" and one.name not in ("-m", "--multirun")]
    keys = [word for word in overrides if not word.startswith("hydra.mode=")]
    return replace(launch, argv=(*launch.argv[:at], *(word for one in flags for word in one.words), *keys))


def _inputs_at(inputs: Mapping[str, Any], launch: int) -> dict[str, Any]:
    """Return them as they were at that launch."""
    latest = {one.get("path"): one for one in inputs.values() if one.get("launch", 0) <= launch}
    return {name: latest[one.get("path")] for name, one in inputs.items() if "launch" not in one}


def training_in(run: Run, number: int) -> Run:
    """Counted from 1."""
    listed = run.summary["trainings"] or ()
    if not 1 <= number <= len(listed):
        trainings = counted(len(listed) or 1, "training")
        raise ReproError(f"{run.id} has {trainings}; `repro show {run.id}` lists them", 2)
    entry, nodes = listed[number - 1], []
    for node in run.nodes:
        view = narrowed(node, entry["launch"], entry["job"])
        view.provenance = {**node.provenance, "inputs": _inputs_at(node.provenance["inputs"], entry["launch"])}
        view.id, view.training = f"{node.id}:{number}", number
        view.summary = {**row_of({**node.summary, "trainings": listed}, number), "overlapped": False}
        nodes.append(view)
    return Run(nodes)


def row_of(summary: Mapping[str, Any], number: int) -> dict[str, Any]:
    """A run's summary, with the fields of one of its trainings."""
    own = {name: value for name, value in summary["trainings"][number - 1].items() if name not in ("launch", "job")}
    return {**summary, **own, "id": f"{summary['id']}:{number}", "trainings": None}

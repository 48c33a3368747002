"""What runs on each node of a submitted job."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from repro import messages
from repro.check.findings import ERROR, ignored_in
from repro.check.nodes import Node, check_nodes
from repro.check.report import one_line
from repro.cluster import job_signals
from repro.cluster.node_check import Check
from repro.cluster.node_report import node_from, report_of
from repro.cluster.npu_choice import npus_of
from repro.cluster.placement import job_variables, placed
from repro.cluster.queued_code import changed_since
from repro.compat.allocation import TOKEN_VARIABLE, Allocation
from repro.devices.kinds import CUDA, NPU
from repro.devices.visible import visible_ids
from repro.errors import ReproError
from repro.launch.job import job_of
from repro.launch.launchers import PYTHON
from repro.masking.secrets import secret_values
from repro.plan import Launch
from repro.recipes import RECIPES
from repro.record.model import job_name
from repro.record.store import Store
from repro.run.observer import RunOptions
from repro.targets.target import target_of
from repro.trace.setup import Setup

_MOST_NAMED = 50


def run_node(
    setup: Setup,
    run_options: RunOptions,
    allocation: Allocation,
    devices: tuple[str, int] | None,
    check_seconds: float,
    needs_same_code: bool = False,
) -> int:
    environ, scheduler = dict(setup.environ), {"name": allocation.scheduler, "job": allocation.job}
    # Neither the record nor the trainer gets it.
    token = environ.pop(TOKEN_VARIABLE, "")
    if signal_file := environ.pop(job_signals.VARIABLE, ""):
        job_signals.follow_signals(signal_file)
    kind = NPU if devices and devices[0] == "npus" else CUDA
    if devices and not visible_ids(kind, environ):
        # A container is given its devices with no such list.
        ids = npus_of(allocation, devices[1], environ) if kind is NPU else range(devices[1])
        environ[kind.visible_variable or ""] = ",".join(map(str, ids))
    processes = len(visible_ids(kind, environ) or ()) or None
    if environ.get("SLURM_RESTART_COUNT", "0") != "0" and run_options.store:
        environ["REPRO_RESUME_SINCE"] = str(_first_start(run_options.store, scheduler))
    # Its record joins the others even if it never gets to a launch.
    job = {"key": f"{job_name(scheduler)} {environ.get('SLURM_RESTART_COUNT', 0)}", "nodes": allocation.nodes}
    run_options = replace(
        run_options, details={**run_options.details, "scheduler": scheduler, "node_rank": allocation.rank, "job": job}
    )
    if setup.script not in RECIPES:
        environ |= job_variables(allocation, processes)
        run_options = replace(run_options, adjust=lambda launch: placed(launch, allocation, processes))
    if run_options.check and allocation.nodes > 1:
        run_options = replace(run_options, approve=_NodeCheck(allocation, token, setup.cwd, environ, check_seconds))
    status = 1
    try:
        if run_options.store and (allocation.rank == 0 or needs_same_code):
            changed = _changed_in_queue(run_options.store, scheduler, environ, needs_same_code)
            run_options = replace(run_options, details={**run_options.details, "changed_in_queue": changed or None})
        status = target_of(replace(setup, environ=environ)).run(run_options)[0]
    except ReproError as error:
        status = error.status
        raise ReproError(f"node {allocation.rank} ({allocation.hosts[allocation.rank]}): {error}", status) from None
    finally:
        _leave_status(environ.get("REPRO_STATUS_FILE"), status)
    return status


def _changed_in_queue(
    store: Store, scheduler: Mapping[str, str], environ: Mapping[str, str], is_fatal: bool
) -> list[str]:
    own = (
        run.submission
        for run in store.listing().runs
        if run.submission and run.submission.job_name == job_name(scheduler)
    )
    submission = max(own, key=lambda record: record.summary["started"], default=None)
    changed = changed_since(submission, store, secret_values((), environ)) if submission else []
    if submission and changed:
        files = messages.counted(len(changed), "file")
        told = f"{files} changed after the job was submitted: {messages.some(changed, 10)}"
        advice = f"`repro restore {submission.folder} DIR` gives the code as it was"
        if is_fatal:
            raise ReproError(f"{told}; {advice}")
        messages.warn(f"{told}. The job runs them as they are now; {advice}")
    return changed[:_MOST_NAMED]


def _first_start(store: Store, scheduler: Mapping[str, str]) -> float:
    """Checkpoints from before that are another run's."""
    records = (record for run in store.listing().runs for record in run.records)
    return float(min((one.summary["started"] for one in records if one.job_name == job_name(scheduler)), default=0))


def _leave_status(path: str | None, status: int) -> None:
    if path and status:
        with suppress(OSError):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(path, "x") as file:
                file.write(f"{status}\n")


class _NodeCheck:
    def __init__(
        self, allocation: Allocation, token: str, workdir: Path, environ: Mapping[str, str], seconds: float
    ) -> None:
        self._allocation, self._workdir, self._environ, self._seconds = allocation, workdir, environ, seconds
        self._token = token
        self._ignored = ignored_in(workdir)
        self._round = 0

    def __call__(self, launch: Launch, secrets: set[str]) -> None:
        job = job_of(launch, self._environ)
        # A helper may run on one node only.
        if job.nodes != self._allocation.nodes and not (launch.device and job.launcher is PYTHON):
            return
        self._round += 1
        if not self._token and self._round == 1 and self._allocation.rank == 0:
            messages.warn(
                f"{TOKEN_VARIABLE} is not set, so whoever reaches port {self._allocation.node_check_port} can answer "
                "for a node in the nodes' check; export one random value for all nodes, or use `repro submit`"
            )
        report = report_of(launch, job, secrets, self._workdir)
        check = Check(self._allocation, self._token, self._round, self._seconds)
        if errors := check.errors(report, self._parse, self._judge):
            raise ReproError("\nrepro: error: ".join(errors))

    def _parse(self, rank: int, report: Any) -> Node:
        return node_from(self._allocation.hosts[rank], report)

    def _judge(self, nodes: Sequence[Node]) -> list[str]:
        findings = [finding for finding in check_nodes(nodes) if finding.code not in self._ignored][:20]
        for finding in findings:
            if finding.severity != ERROR:
                messages.warn(one_line(finding, self._workdir))
        return [one_line(finding, self._workdir) for finding in findings if finding.severity == ERROR]

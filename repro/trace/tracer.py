"""Tracing a script. The first attempt is faithful; if what is missing here stops it, later ones go on past that."""

from __future__ import annotations

import os
import re
from dataclasses import replace

from repro.masking.secrets import mask_text
from repro.plan import Plan
from repro.trace.attempt import Attempt, attempt
from repro.trace.reading import to_plan
from repro.trace.setup import Setup

_LACKS = ("missing-source", "missing-command", "missing-folder")
_MOST_LACKS = 5
# What a script may read of its allocation, for one node.
_ALLOCATION = {
    **dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID", "SLURM_NNODES", "SLURM_JOB_NUM_NODES", "SLURM_NTASKS"), "1"),
    **dict.fromkeys(("SLURM_NTASKS_PER_NODE", "SLURM_CPUS_PER_TASK", "SLURM_GPUS_PER_NODE", "SLURM_GPUS_ON_NODE"), "1"),
    **dict.fromkeys(("SLURM_NODEID", "SLURM_PROCID", "SLURM_LOCALID"), "0"),
    **dict.fromkeys(("SLURM_NODELIST", "SLURM_JOB_NODELIST"), "localhost"),
    "SLURM_JOB_NAME": "trace",
}


def trace(setup: Setup) -> Plan:
    done, first = attempts(setup)
    plan = to_plan(done, first)
    if not (setup.golden_root and plan.script and plan.launches):
        return plan
    from repro.trace.effects import effects_of, fails_with_its_trainer

    effects = tuple(mask_text(line, plan.secrets) for line in effects_of(done))
    ending = plan.script._replace(effects=effects, fails_with_its_trainer=fails_with_its_trainer(done))
    return replace(plan, script=ending)


def attempts(setup: Setup) -> tuple[Attempt, Attempt]:
    """The attempt that got furthest, and the faithful one."""
    first = best = latest = _attempt(setup)
    lacks = [_inside_an_allocation, _past_the_last_lack] * _MOST_LACKS
    for retry in (_from_its_own_folder, *lacks, _past_every_failure):
        if latest.result.limit or (latest.result.status == 0 and latest.of_kind("launch")):
            break
        if changed := retry(latest):
            before, latest = latest, _attempt(replace(changed, sandbox=first.level))
            if "failures" in changed.forgiven and not latest.result.limit:
                # A status reached by ignoring failures is not the script's own.
                latest = latest._replace(
                    result=latest.result._replace(status=before.result.status, stderr=before.result.stderr)
                )
            if retry is _from_its_own_folder or len(latest.of_kind("launch")) > len(best.of_kind("launch")):
                best = latest
    return best, first


def _attempt(setup: Setup) -> Attempt:
    done = attempt(setup)
    if done.had_write_refused and not (setup.mirrored or done.result.limit):
        return attempt(replace(setup, sandbox=done.level, mirrored=True))
    return done


def _from_its_own_folder(done: Attempt) -> Setup | None:
    """Where a file that the script misses lies beside it, as `./path.sh` does in Kaldi's recipes."""
    script = done.setup.cwd / done.setup.script
    missed = (event.argv[0] for event in done.of_kind(*_LACKS) if not os.path.isabs(event.argv[0]))
    if (
        done.of_kind("launch")
        or script.parent == done.setup.cwd
        or not any((script.parent / name).exists() for name in missed)
    ):
        return None
    return replace(done.setup, script=f"./{script.name}", cwd=script.parent.resolve(), moved=True)


def _inside_an_allocation(done: Attempt) -> Setup | None:
    if "SLURM_JOB_ID" in done.setup.environ or not re.search(
        r": SLURM_\w+: (unbound variable|parameter null)", done.result.stderr
    ):
        return None
    return replace(done.setup, environ={**_ALLOCATION, **done.setup.environ})


def _past_the_last_lack(done: Attempt) -> Setup | None:
    """Other missing commands still fail, so that `nvidia-smi || echo 0` keeps its meaning."""
    lacks = done.of_kind(*_LACKS)
    last = [f"missing-command:{event.argv[0]}" for event in lacks[-1:] if event.kind == "missing-command"]
    forgiven = tuple(dict.fromkeys(("missing-source", "missing-folder", *done.setup.forgiven, *last)))
    return replace(done.setup, forgiven=forgiven) if lacks and forgiven != done.setup.forgiven else None


def _past_every_failure(done: Attempt) -> Setup | None:
    """Commands fail for want of what was not downloaded, installed or trained, and data scripts for want of data."""
    lacks_input = done.setup.moved or "No such file" in done.result.stderr or done.of_kind("read")
    was_skipped = done.of_kind(*_LACKS, "download", "unpack", "install", "remote")
    if not (was_skipped or done.setup.mirrored or (lacks_input and done.of_kind("launch", "helper"))):
        return None
    # A missing env script, or a `conda activate` that was only recorded, may have been meant to set a variable.
    variables = ("variables",) if done.of_kind("missing-source", "install") else ()
    return replace(done.setup, forgiven=(*_LACKS, "failures", *variables))

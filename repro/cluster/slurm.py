"""A submission as an sbatch script, and Slurm's answers about its job."""

from __future__ import annotations

import os
import re
import shlex
import sys
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from repro.cluster import job_signals
from repro.cluster.submission import JobState, Submission, call
from repro.compat.allocation import TOKEN_VARIABLE
from repro.errors import ReproError
from repro.launch.argv import is_flag
from repro.launch.launchers import SRUN
from repro.masking.secrets import SHORTEST_MASKED, secret_values

SWITCHES = tuple(flag[2:] for flag in SRUN.grammar.switches if flag.startswith("--"))
_OURS = {
    **dict.fromkeys(("ntasks", "ntasks-per-node", "tasks-per-node"), "each node has one task, which starts the others"),
    "wrap": "the target is the job",
    "array": "submit each job by itself",
    "chdir": "use --workdir",
    "nodes": "give it as --nodes",
}
_CLIENT_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")
_DEVICE_VARIABLES = ("SBATCH_GPUS", "SBATCH_GPUS_PER_NODE", "SBATCH_GPUS_PER_SOCKET", "SBATCH_GPUS_PER_TASK")
_STATUSES = {
    **dict.fromkeys(
        ("FAILED", "NODE_FAIL", "BOOT_FAIL", "OUT_OF_MEMORY", "TIMEOUT", "DEADLINE", "PREEMPTED"), "failed"
    ),
    **dict.fromkeys(("RUNNING", "COMPLETING", "SUSPENDED"), "running"),
    "COMPLETED": "succeeded",
    "CANCELLED": "cancelled",
}

Options = Mapping[str, str | None]


class Batch(NamedTuple):
    script: str
    # For sbatch's command line, and the secrets that the script refers to.
    arguments: list[str]
    secrets: dict[str, str]


def write_batch(
    submission: Submission, options: Options, workdir: str, store: str, typed: Container[str] = ()
) -> Batch:
    """The `typed` options also go on the command line, since SBATCH_* variables win over an #SBATCH line."""
    for name in options.keys() & _OURS.keys():
        raise ReproError(f"sbatch's --{name} cannot be passed on: {_OURS[name]}", 2)
    name = re.sub(r"[^\w.-]", "_", os.path.basename(submission.target))
    own: dict[str, str | None] = {"job-name": name, "nodes": str(submission.nodes), "ntasks-per-node": "1"}
    if submission.devices:
        own["gres"] = f"{submission.devices[0][:3]}:{submission.devices[1]}"
    # A requeued job adds to its log.
    every = {**own, "open-mode": "append", **options}
    if signal := every.get("signal"):
        every["signal"] = job_signals.aimed(signal)
    awkward = {name: value for name, value in every.items() if re.search(r"[\x00-\x1f\x7f\"\\]", value or "")}
    found = sorted(secret_values(submission.words, {}), key=len, reverse=True)
    secrets = {f"REPRO_{number}_SECRET": value for number, value in enumerate(found, 1)}
    # Since Slurm 22.05, srun does not inherit this.
    cpus = [f"--cpus-per-task={every['cpus-per-task']}"] if "cpus-per-task" in every else []
    command = [["srun", "--kill-on-bad-exit=1", "--export=ALL", *cpus], [sys.executable, "-m", "repro", "node"]]
    if submission.is_a_test:
        command = [[sys.executable, "-m", "repro", "test"]]
    for word in submission.words:
        command += [[]] if is_flag(word) or word in ("--", submission.first_word) else []
        command[-1].append(word)
    lines = [
        "#!/bin/bash",
        *(_directive(name, value) for name, value in every.items() if name not in awkward),
        *(f"# Given on sbatch's command line: {quoted(f'--{name}={value}')}" for name, value in awkward.items()),
        "",
        f"cd {quoted(workdir)} || exit",
        f"export REPRO_HOME={quoted(store)}",
        "# srun gives the highest status, which is that of the nodes it killed. The first to fail leaves its own here.",
        "export REPRO_STATUS_FILE=$REPRO_HOME/runs/.status-$SLURM_JOB_ID",
        "# The nodes sign their check with this. Each start of the job makes its own.",
        f"read -r {TOKEN_VARIABLE} </proc/sys/kernel/random/uuid || exit",
        f"export {TOKEN_VARIABLE}",
        "# Stay until the trainers, which get the same signal, have saved.",
        "trap : TERM INT",
        "# The nodes read these here, and pass them only to the processes that handle them.",
        f"export {job_signals.VARIABLE}=$REPRO_HOME/runs/.signals-$SLURM_JOB_ID",
        f'(mkdir -p "$REPRO_HOME/runs" && : >"${job_signals.VARIABLE}") 2>/dev/null',
        *(f"""trap 'echo {name} >>"${job_signals.VARIABLE}"' {name}""" for name in job_signals.NAMES),
        "",
        " \\\n  ".join(" ".join(_word(word, secrets) for word in group) for group in command) + " &",
        "while kill -0 $! 2>/dev/null; do wait $!; done",
        "wait $!",
        "status=$?",
        '[[ ! -s $REPRO_STATUS_FILE ]] || read -r status <"$REPRO_STATUS_FILE"',
        f'rm -f "$REPRO_STATUS_FILE" "${job_signals.VARIABLE}"',
        'exit "$status"',
    ]
    given = (name for name in every if name in awkward or name in typed)
    arguments = [f"--{name}" if every[name] is None else f"--{name}={every[name]}" for name in given]
    return Batch("\n".join(lines) + "\n", arguments, secrets)


def _directive(name: str, value: str | None) -> str:
    is_plain = re.fullmatch(r"[\w%+,./:=@\[\]-]*", value or "")
    return f"#SBATCH --{name}" + ("" if value is None else f"={value}" if is_plain else f'="{value}"')


def quoted(text: str) -> str:
    """On one line, since sbatch refuses a script with a CRLF anywhere."""
    if text.isprintable():
        return shlex.quote(text)
    spelled = (chr(byte) if 32 <= byte < 127 and byte not in b"'\\" else f"\\x{byte:02x}" for byte in os.fsencode(text))
    return "$'" + "".join(spelled).replace("\\x0a", "\\n") + "'"


def _word(word: str, secrets: Mapping[str, str]) -> str:
    for name, value in secrets.items():
        start, found, end = word.rpartition(value)
        if found and (len(value) >= SHORTEST_MASKED or (not end and start[-1:] in ("", "="))):
            return "".join([_word(start, secrets) * bool(start), f'"${{{name}:?}}"', _word(end, secrets) * bool(end)])
    return quoted(word)


def submit(batch: Batch, environ: Mapping[str, str]) -> dict[str, str]:
    # From inside another job, that one's shape would leak into this.
    own = {name: value for name, value in environ.items() if not name.startswith("SLURM_") or name in _CLIENT_VARIABLES}
    if own.get("SBATCH_ARRAY_INX"):
        raise ReproError("SBATCH_ARRAY_INX asks for an array, which repro cannot start; unset it", 2)
    has_devices = any(argument.startswith("--gres=") for argument in batch.arguments)
    for name in ("SBATCH_WAIT", *(_DEVICE_VARIABLES if has_devices else ())):
        own.pop(name, None)
    if "SBATCH_SIGNAL" in own:
        own["SBATCH_SIGNAL"] = job_signals.aimed(own["SBATCH_SIGNAL"])
    answer = call(["sbatch", "--parsable", *batch.arguments], {**own, **batch.secrets}, batch.script)
    if not (found := re.search(r"(?m)^(?:Submitted batch job )?([0-9]+)(?:;(\S+))?$", answer)):
        raise ReproError(f"sbatch named no job: {answer.strip() or 'it only tested the script'}")
    return {"name": "slurm", "job": found[1], **({"cluster": found[2]} if found[2] else {})}


def _cluster(job: Mapping[str, str]) -> Sequence[str]:
    return ["-M", job["cluster"]] if "cluster" in job else []


def state(job: Mapping[str, str], environ: Mapping[str, str]) -> JobState:
    """By scontrol, since sacct needs accounting."""
    try:
        told = call(["scontrol", *_cluster(job), "show", "job", job["job"]], environ)
    except ReproError as error:
        # Every failure has status 1, and a listing by squeue may leave out a job that exists. Only this text tells.
        if "Invalid job id" in str(error):
            return JobState("lost")
        raise
    word, code, log = (
        re.search(rf"(?m)\b{name}", told) for name in (r"JobState=(\w+)", r"ExitCode=(\d+):(\d+)", "StdOut=(.*)")
    )
    status = _STATUSES.get(word[1] if word else "", "submitted")
    number = (128 + int(code[2]) if int(code[2]) else int(code[1])) if code else 0
    ends = {"succeeded": 0, "failed": number or 1, "cancelled": number or 143}
    return JobState(status, ends.get(status), log[1] if log else None)


def cancel(job: Mapping[str, str], environ: Mapping[str, str]) -> None:
    call(["scancel", *_cluster(job), job["job"]], environ)

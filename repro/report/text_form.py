"""Runs for people to read in a terminal."""

from __future__ import annotations

import re
import shlex
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from repro.messages import counted, printable, some


def moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(min(max(seconds, 0), 1e11)))


def duration(summary: Mapping[str, Any]) -> str:
    end = summary["ended"] or (time.time() if summary["status"] == "running" else None)
    seconds = round(end - summary["started"]) if end else None
    return "-" if seconds is None else f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def state(summary: Mapping[str, Any]) -> str:
    told = f"{summary['status']} ({summary['exit_status']})" if summary["exit_status"] else str(summary["status"])
    return told if summary.get("nan_step") is None else f"{told}, NaN at step {summary['nan_step']}"


def overview(details: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """The facts of `details_of`, each with a name."""
    yield from (("run", details["id"]), ("status", state(details)))
    if details["name"]:
        yield "name", details["name"]
    if details["tags"]:
        yield "tags", ", ".join(map(str, details["tags"]))
    yield "command", "repro " + shlex.join(map(str, details["command"]))
    yield "started", f"{moment(details['started'])}, in {details['workdir']}; took {duration(details)}"
    if details["restarts"]:
        yield "restarts", str(details["restarts"])
    if details["replay_of"]:
        yield "replay of", details["replay_of"]
    if details["scheduler"]:
        yield (
            "job",
            " ".join(map(str, details["scheduler"].values()))
            + (f", logged to {details['log']}" if details.get("log") else ""),
        )
    for node in details["nodes"][:16]:
        yield f"node {node['node_rank'] or 0}", f"{node['host']}, {state(node)}"
    if details["incomplete"]:
        yield "incomplete", f"the record was cut short: {details['incomplete']}"
    if "sources" in (code := details["code"]):
        yield "code", f"{counted(len(code['sources']), 'source file')} under {code.get('root')}, read without git"
    elif code:
        edits = f", with {counted(len(code['changed']), 'uncommitted file')}" if code.get("changed") else ""
        yield "code", f"{str(code.get('commit') or 'no commit')[:12]} on {code.get('branch')}{edits}"
    if details["snapshot"]:
        yield "snapshot", _of_the_snapshot(details["snapshot"])
    if details["changed_in_queue"]:
        yield "changed", f"while the job was in the queue: {some(details['changed_in_queue'], 5)}"
    for tracker in details["trackers"][:16]:
        yield (
            "tracker",
            " ".join(
                str(part)
                for part in (tracker.get("kind"), tracker.get("id"), tracker.get("url") or tracker.get("folder"))
                if part
            ),
        )
    if python := details["python"]:
        named = [
            f"{n} {v}"
            for n, v in details["packages"].items()
            if re.fullmatch(r"torch(-npu)?|paddlepaddle.*|transformers|verl", n)
        ]
        yield "python", ", ".join([f"{python.get('version')} at {python.get('executable')}", *named])
    if details["hardware"]:
        yield "hardware", "; ".join(f"{name} {value}" for name, value in details["hardware"].items())
    for name, entry in details["inputs"].items():
        yield (
            str(entry.get("role")),
            f"{name}: {entry.get('path')} ({entry.get('kind')} {str(entry.get('digest', ''))[:12]})",
        )
    if observed := list(details["observed"]):
        yield "also read", some(observed, 5)
    if details["probe"]:
        yield "probe", f"{details['probe'].get('level')}; it {details['probe_saw']}"
    if details["deterministic"]:
        yield "mode", "deterministic"
    if details["protection"]:
        yield "protection", details["protection"]
    yield "record", details["folder"]


def describe(details: Mapping[str, Any], body: Sequence[str], diagnosis: Sequence[str] = ()) -> str:
    """`body` is about its metrics."""
    lines = [*(f"{name:<11}{value}" for name, value in overview(details)), *body]
    if (error := details["error"]) and details["status"] != "stalled":
        rank = "" if error["rank"] is None else f", rank {error['rank']}"
        lines += ["", f"first error, on {error['host']}{rank}:", *error["context"], error["message"]]
    elif details["status"] not in ("succeeded", "running") and details["log_end"]:
        lines += ["", "the log ends with:", *details["log_end"]]
    if diagnosis:
        told = [line for line in diagnosis if line.strip() not in map(str.strip, lines)]
        lines += ["", f"diagnosis: {told[0]}", *told[1:]]
    return "\n".join(map(printable, lines))


def _of_the_snapshot(snapshot: Mapping[str, Any]) -> str:
    parts = [f"{counted(snapshot.get('files', 0), 'file')} of {snapshot.get('root')}"]
    for field, title in (("left_out", "left out"), ("inexact", "not exact")):
        reasons = [f"{name} {why}" for name, why in dict(snapshot.get(field) or {}).items()]
        parts += [f"{title}: {some(reasons, 3, snapshot.get(f'{field}_count'))}"] * bool(reasons)
    return "; ".join(parts)

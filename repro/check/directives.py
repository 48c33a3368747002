"""Faults of a script's #SBATCH lines: placeholder and too-many-processes."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from contextlib import suppress

from repro.check.findings import Finding, found
from repro.check.scripts import Script
from repro.check.topology import devices_asked, hides_every_gpu, process_setting, runs_on_cpu
from repro.check.words import unfilled_part
from repro.plan.arguments import Arguments
from repro.plan.job import Job

# Any text will do for these.
_LABELS = ("-J", "--job-name", "--comment")


class Directives:
    """As sbatch reads them: only before the first command, and the last of a name wins."""

    def __init__(self, script: Script | None) -> None:
        self._path = script.path if script else ""
        self._lines = dict(_words_by_line(script)) if script else {}
        self._words = [word for words in self._lines.values() for word in words]
        self._options = Arguments(self._words)

    @property
    def nodes(self) -> str | None:
        """The least, for a range."""
        match = re.match(r"[0-9]+", self._options.text("--nodes", "-N") or "")
        return match[0] if match else None

    def placeholders(self, cwd: str) -> Iterator[Finding]:
        for number, words in self._lines.items():
            for option in Arguments(words):
                # No value of sbatch has angle brackets. A log's name, with its `%j`, cannot exist yet.
                is_unfilled = re.search(r"<[^<>]+>", option.value) or unfilled_part(
                    re.sub(r"/[^/]*%.*", "/", option.value), cwd
                )
                if is_unfilled and option.name not in _LABELS:
                    message = f"#SBATCH {option.spelling} is {option.value}, which is left to fill in"
                    yield found("placeholder", message, at=(self._path, number))

    def too_many_processes(self, job: Job) -> Iterator[Finding]:
        # --gpus counts over all nodes, so no node has more.
        asked = devices_asked(self._options, "--gres", "--gpus-per-node", "--gpus", "-G")
        if not asked or not job.processes or job.processes <= asked[0] or not self._limits(job):
            return
        name, count = process_setting(job), asked[0]
        message = (
            f"{name} starts {job.processes} processes on this node, and #SBATCH {asked[1]} gives {count} device(s)"
        )
        yield found("too-many-processes", message, name, fix="ask Slurm for more, or start one process for each device")

    def _limits(self, job: Job) -> bool:
        # An exclusive job gets all of a node's devices, and each part of a heterogeneous one has its own.
        if self._options.is_on("--exclusive") or {"hetjob", "packjob"}.intersection(self._words):
            return False
        # Slurm may spread a launch that only gives its total, and Ray's cluster may lie elsewhere.
        if (job.setting("world_size") and not job.setting("processes") and self.nodes != "1") or job.carrier == "ray":
            return False
        return job.looks_like_training and not runs_on_cpu(job) and not hides_every_gpu(job)


def _words_by_line(script: Script) -> Iterator[tuple[int, list[str]]]:
    end = script.statements[0].first_line - 1 if script.statements else None
    for number, line in enumerate(script.lines[:end], 1):
        if re.match(r"#SBATCH\s", line):
            with suppress(ValueError):
                yield number, [part for word in shlex.split(line[7:], comments=True) for part in _parted(word)]


def _parted(word: str) -> list[str]:
    """`-pgpu` is `-p gpu`."""
    return [word[:2], word[2:]] if re.match(r"-[A-Za-z].", word) else [word]

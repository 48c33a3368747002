"""A script's #SBATCH lines, as sbatch reads them: only before the first command, and the last of a name wins."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from repro.compat.numbers import as_number
from repro.launch.argv import parse_options
from repro.launch.launchers import SRUN
from repro.launch.settings import Setting, Settings

_SHORT_NAMES = (
    "A=account a=array b=begin C=constraint c=cpus-per-task D=chdir d=dependency e=error G=gpus H=hold i=input "
    "J=job-name k=no-kill L=licenses M=clusters m=distribution N=nodes n=ntasks O=overcommit o=output p=partition "
    "Q=quiet q=qos s=oversubscribe t=time v=verbose w=nodelist x=exclude"
)
LONG_NAMES = dict(pair.split("=") for pair in _SHORT_NAMES.split())
_CARD = r"(gres[/:])?(gpu|npu|xpu|dcu|mlu)\b"


class Directive(NamedTuple):
    # The long one, without dashes.
    name: str
    value: str | None
    spelling: str
    line: int


class Directives:
    def __init__(self, text: str) -> None:
        self.all: list[Directive] = []
        # Each part of such a job has lines of its own.
        self.is_heterogeneous = False
        for number, words in _lines(text):
            self.is_heterogeneous |= words[:1] in (["hetjob"], ["packjob"])
            for option in parse_options(words, 0, SRUN.grammar):
                name = option.name[2:] if option.name.startswith("--") else LONG_NAMES.get(option.name[1:], option.name)
                self.all.append(Directive(name, option.values[0] if option.values else None, option.spelling, number))
        self.settings = Settings(Setting(f"--{one.name}", (one.value or "",), "flag") for one in self.all)

    @property
    def nodes(self) -> int | None:
        """The least, for a range."""
        return as_number((self.settings.text("--nodes") or "").partition("-")[0])

    def variables(self) -> dict[str, str]:
        """What the script is sure to get from Slurm. It runs on the first node."""
        if not self.nodes or self.is_heterogeneous:
            return {}
        each = self.settings.number(*SRUN.processes)
        values = {
            **dict.fromkeys(("SLURM_JOB_NUM_NODES", "SLURM_NNODES"), self.nodes),
            **dict.fromkeys(("SLURM_NODEID", "SLURM_PROCID", "SLURM_LOCALID"), 0),
            "SLURM_NTASKS_PER_NODE": each,
            "SLURM_NTASKS": self.settings.number("--ntasks") or (each and each * self.nodes),
            "SLURM_CPUS_PER_TASK": self.settings.number("--cpus-per-task"),
            "SLURM_GPUS_PER_NODE": self.settings.text("--gpus-per-node"),
        }
        return {name: str(value) for name, value in values.items() if value is not None}


def _lines(text: str) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(text.removeprefix("\ufeff").split("\n"), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            return
        if re.match(r"#SBATCH\s", line):
            with suppress(ValueError):
                yield number, shlex.split(line[7:], comments=True)


def devices_asked(options: Settings, *names: str) -> tuple[int, Setting] | None:
    """How many the first of these options of Slurm's asks for. --gres names other resources too."""
    for option in filter(None, map(options.find, names)):
        entries = [entry for entry in option.value.split(",") if option.name != "--gres" or re.match(_CARD, entry)]
        counts = [as_number(entry.rpartition(":")[2]) or 0 for entry in entries]
        if counts and all(count > 0 for count in counts):
            return sum(counts), option
    return None

"""A launch read as a job: its launcher, its trainer, and its nodes and processes."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from repro.plan.arguments import Arguments, as_number, is_flag, plain_name
from repro.plan.environment import apply_changes
from repro.plan.launchers import CARRIERS, LAUNCHERS, MODULES, MPI
from repro.plan.model import Plan
from repro.plan.steps import Launch

_PREPARES = r"download|fetch|prep|process|convert|export|build|make|gen|create|merge|split"


class Job:
    """A number that the launch does not state, such as `--nproc_per_node auto`, is None."""

    def __init__(self, argv: Sequence[str], environ: Mapping[str, str]) -> None:
        name = os.path.basename(argv[0])
        carries = name in CARRIERS or (
            name in MPI and _launcher(argv, _next_program(argv, 1))[0] not in ("python", *MPI)
        )
        self.carrier = name if carries else None
        # They differ from `argv` only where a carrier is given its command as one word.
        self.words = (
            _opened(argv) if carries else list(argv[: argv.index(":")] if name in MPI and ":" in argv else argv)
        )
        self.program_at = _next_program(self.words, 1) if carries else 0
        self.launcher, self.options_at = _launcher(self.words, self.program_at)
        self.facts = LAUNCHERS[self.launcher]
        self.trainer, self.is_module, options_end, self.arguments_at = self._split()
        self.options = Arguments(self.words[:options_end], self.options_at)
        self.arguments = Arguments(self.words, self.arguments_at)
        self.carrier_options = Arguments([*_parted(self.words[: self.program_at])], 1)
        # What a launcher is told to put in the trainer's environment.
        self.handed_on = _variables(self.words[: options_end if name in MPI and not carries else self.program_at])
        self.environ = {**environ, **self.handed_on}
        self._has_more_programs = name in MPI and ":" in argv

    def _split(self) -> tuple[str | None, bool, int, int]:
        words, index, is_module = self.words, self.options_at, False
        if self.facts.trains or (self.launcher == "python" and not _program_name(words[self.program_at])):
            return None, False, index, index
        while index < len(words) and (is_flag(words[index]) or words[index] == "--"):
            word, following = plain_name(words[index]), words[index + 1 : index + 2]
            is_module |= word in ("-m", "--module")
            is_switch = word in (*self.facts.switches, "-m", "--module", "--") or "=" in word
            if self.launcher == "python":
                is_switch = word not in ("-W", "-X")
            ends = not following or is_flag(following[0]) or following[0].endswith(".py") or _program_name(following[0])
            index += 1 if is_switch or ends else 3 if word in ("-mca", "--mca") else 2
        options_end = index
        # As in `mpirun -np 4 python -u train.py`.
        if index < len(words) and _program_name(words[index]) == "python":
            index += 1
            while index < len(words) and words[index].startswith("-"):
                is_module, index = is_module or words[index] == "-m", index + 1
        return (words[index] if index < len(words) else None), is_module, options_end, index + 1

    def setting(self, role: str) -> tuple[str, str] | None:
        """The flag or variable that fills a field of the launcher's table, and its value."""
        for name in getattr(self.facts, role):
            if found := self.options.find(name):
                return found.spelling, found.value
            if self.environ.get(name):
                return name, self.environ[name]
        return None

    def _number(self, role: str) -> int | None:
        return as_number(found[1].rpartition(":")[2]) if (found := self.setting(role)) else None

    @property
    def nodes(self) -> int | None:
        """The most, for an elastic job."""
        if self.setting("nodes"):
            return self._number("nodes")
        if self.launcher == "python":
            return self.arguments.number("trainer.nnodes") or self._of_srun("-N", "--nodes")
        if re.fullmatch(r"localhost(:[0-9,]+)?", self.options.text("--include", "-i", "-H", "--host") or ""):
            return 1
        everywhere, here = self._number("world_size"), self._number("processes")
        hosts = self.options.text("-H", "--host", "-host", "--hosts") if self.launcher in MPI else None
        if hosts:
            return len({host.partition(":")[0] for host in hosts.split(",")})
        if everywhere and here:
            return -(-everywhere // here)
        has_default = self.launcher != "fleetrun" or not self.setting("master")
        in_allocation = not self.facts.nodes and self.environ.get("SLURM_JOB_NUM_NODES", "1") != "1"
        return 1 if has_default and not in_allocation and not self.setting("config") else None

    @property
    def processes(self) -> int | None:
        """On this node."""
        if self.setting("processes"):
            return self._number("processes")
        if listed := self.setting("devices"):
            return len(listed[1].strip(",").split(","))
        if self.launcher == "python":
            return self.arguments.number("trainer.n_gpus_per_node") or self._of_srun("--ntasks-per-node")
        if included := re.fullmatch(r"localhost:([0-9,]+)", self.options.text("--include", "-i") or ""):
            return included[1].count(",") + 1
        if (everywhere := self._number("world_size")) and (nodes := self.nodes or self._nodes_in_config()):
            return everywhere // nodes
        return 1 if self.launcher == "torchrun" else None

    def _of_srun(self, *flags: str) -> int | None:
        return self.carrier_options.number(*flags) if self.carrier == "srun" else None

    def _nodes_in_config(self) -> int | None:
        """accelerate's config is for one machine unless it says otherwise, and flags seldom contradict it."""
        path = self.options.text("--config-file") if self.launcher == "accelerate" else None
        with suppress(OSError), open(os.path.join(self.environ.get("PWD", ""), path or ""), "rb") as file:
            found = re.search(rb"num_machines\W+([0-9]{1,6})", file.read(1 << 16))
            return int(found[1]) if found else 1
        return None

    @property
    def world_size(self) -> int | None:
        if self.setting("world_size"):
            return None if self._has_more_programs else self._number("world_size")
        if self.launcher == "python" and (tasks := self._of_srun("-n", "--ntasks")):
            return tasks
        is_elastic = ":" in (self.setting("nodes") or ("", ""))[1]
        return self.nodes * self.processes if self.nodes and self.processes and not is_elastic else None

    @property
    def looks_like_training(self) -> bool:
        """Scripts also start Python to fetch and to convert."""
        return self.launcher != "python" or bool(
            re.search(r"train|tune|sft|main", os.path.basename(self.trainer or ""))
        )

    @property
    def prepares(self) -> bool:
        """Whether its name says that it makes a trainer's inputs."""
        name = os.path.basename(self.trainer or "")
        return not self.looks_like_training and bool(re.search(_PREPARES, name))

    @property
    def is_dynamic(self) -> bool:
        """torchrun's other rendezvous backends hand out the ranks themselves."""
        backend = self.options.text("--rdzv-backend") or self.environ.get("PET_RDZV_BACKEND") or "static"
        return self.launcher == "torchrun" and (backend != "static" or self.options.is_on("--standalone"))

    @property
    def node_rank(self) -> int | None:
        if self.is_dynamic:
            return None
        if not self.setting("node_rank"):
            return 0 if self.launcher == "torchrun" or self.facts.trains else None
        rank = self._number("node_rank")
        # For these two, -1 is the default and leaves the rank to the launcher.
        return None if rank == -1 and self.launcher in ("fleetrun", "deepspeed") else rank

    @property
    def master(self) -> str | None:
        return self._endpoint()[0]

    @property
    def port(self) -> int | None:
        return as_number(self._endpoint()[1]) if self._endpoint()[1] else self._number("port")

    def _endpoint(self) -> tuple[str | None, str | None]:
        if not (found := self.setting("master")):
            return None, None
        match = re.fullmatch(r"(?:\w+://)?(?:\[(.*)\]|([^:]*))(?::([^:]*))?", found[1])
        return (match[1] or match[2], match[3]) if match else (found[1], None)


def _program_name(word: str) -> str | None:
    name = os.path.basename(word)
    return "python" if re.fullmatch(r"python[0-9.]*", name) else name if name in LAUNCHERS else None


def _opened(argv: Sequence[str]) -> list[str]:
    """As in `srun bash -c "torchrun ..."`. Only the first command of such a word counts."""
    if len(argv) > 2 and re.fullmatch(r"-l?c", argv[-2]):
        with suppress(ValueError):
            lexer = shlex.shlex(argv[-1].replace("\\\n", ""), posix=True, punctuation_chars=";&|>")
            lexer.whitespace_split = True
            inner = list(lexer)
            start = _next_program(inner, 0) if inner else 0
            end = next((n for n in range(start, len(inner)) if re.fullmatch(r"[;&|>]+", inner[n])), len(inner))
            return [*argv[:-1], *inner[start : end - (inner[end - 1 : end + 1] in (["2", ">&"], ["2", ">"]))]]
    return list(argv)


def _parted(words: Sequence[str]) -> Iterator[str]:
    """`-N2` is `-N 2`."""
    for word in words:
        yield from (word[:2], word[2:]) if re.fullmatch(r"-[A-Za-z][0-9]+", word) else (word,)


def _variables(words: Sequence[str]) -> dict[str, str]:
    """As after `env` and mpirun's `-x`, in srun's `--export`, and in Ray's JSON."""
    found: dict[str, str] = {}
    for word in words:
        found |= dict(re.findall(r"(?s)(?:^|[,=])([A-Z]\w*)=(.*?)(?=,[A-Z]\w*(?:=|,|$)|$)", word))
        found |= dict(re.findall(r'"([A-Z]\w*)": *"([^"]*)"', word))
    return found


def _next_program(words: Sequence[str], start: int) -> int:
    for index in range(start, len(words)):
        is_value = index and words[index - 1] in ("-n", "-p", "-J", "--name", "--python", "--with", "--extra")
        if _program_name(words[index]) and not is_value:
            return index
    return 0


def _launcher(words: Sequence[str], at: int) -> tuple[str, int]:
    """Its name, and where its own options start."""
    name = _program_name(words[at]) or "python"
    if name == "accelerate":
        return name, at + 2
    # uv takes Python's `-m` itself.
    index = at + 1 + (name == "python" and list(words[at + 1 : at + 2]) == ["run"])
    while name == "python" and index + 1 < len(words) and words[index].startswith("-"):
        if words[index].endswith(("m", "--module")) and words[index + 1] in MODULES:
            return MODULES[words[index + 1]], index + 2
        index += 1
    return name, at + 1


def job_of(launch: Launch, environ: Mapping[str, str]) -> Job:
    """`environ` is what the launch's changes start from."""
    return Job(launch.argv, {**apply_changes(launch.env, environ), "PWD": launch.cwd})


def is_loopback(host: str) -> bool:
    """A connection to 0.0.0.0 goes to this host too."""
    return bool(re.fullmatch(r"localhost(\.localdomain)?|ip6-localhost|127(\.[0-9]+)+|0\.0\.0\.0|::1?", host.lower()))


def main_launch(plan: Plan) -> Launch | None:
    """The first that spans nodes, else the last trainer, else the last."""
    jobs = [(job_of(launch, {}), launch) for launch in plan.launches]
    spanning = [launch for job, launch in jobs if (job.nodes or 1) > 1]
    trainers = [launch for job, launch in jobs if job.looks_like_training]
    return next(iter([*spanning, *reversed(trainers), *reversed(plan.launches)]), None)

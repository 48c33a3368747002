"""Finding a repository's launch scripts, and what each needs to be held to a golden."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from repro.checking.targets import scripts_in
from repro.diff.plans import compare
from repro.errors import ReproError
from repro.launch.job import job_of
from repro.plan import Plan
from repro.settings import Settings
from repro.testing.cases import Case, of_a_script, sourced_among
from repro.testing.golden_file import as_golden, traced, why_no_golden
from repro.trace.attempt import NoSandbox
from repro.trace.parallel import map_in_processes
from repro.trace.script_commands import launches_in

# Half of a test's limit, so that none is chosen that a busy machine would cut short.
_TRACE_SECONDS, _MOST_WORKERS = 10, 8
_SIGNS = {
    "npu": re.compile(r"\b(ASCEND|HCCL|NPUS?|PYTORCH_NPU)_\w|/Ascend/|[=\s](npu|hccl)\b"),
    "cuda": re.compile(r"\b(CUDA_VISIBLE_DEVICES|NCCL_\w+|PYTORCH_CUDA_\w+|NVTE_\w+)=|[=\s](cuda|nccl)\b"),
}


class Surveyed(NamedTuple):
    case: Case
    golden: Plan | None = None
    # Why it has none, where it seems to be a launch script.
    problem: str | None = None

    @property
    def marks(self) -> tuple[str, ...]:
        """Ascend's scripts often keep CUDA's variables, so a sign of an NPU comes first."""
        if not self.golden:
            return ()
        launches = self.golden.launches
        variables = (
            f"{one.name}={one.value}" for launch in launches for one in launch.env if one.value not in ("", "-1")
        )
        effects = (self.golden.script and self.golden.script.effects) or ()
        text = " ".join([*variables, *(word for launch in launches for word in launch.argv), *effects])
        return tuple([name for name, sign in _SIGNS.items() if sign.search(text)][:1])


def candidates_in(settings: Settings) -> list[Case]:
    scripts = [settings.root / name for name in scripts_in(settings.root, ".")]
    sourced = sourced_among(scripts, settings.root)
    return [of_a_script(path, settings) for path in scripts if path not in sourced and path.is_file()]


def survey(cases: Sequence[Case], settings: Settings) -> list[Surveyed]:
    workers = min(len(os.sched_getaffinity(0)), _MOST_WORKERS)
    return map_in_processes(partial(_surveyed, settings=settings), cases, workers) if cases else []


def likeliest_trainer(found: Sequence[Surveyed]) -> Case | None:
    trainers = [
        one.case
        for one in found
        if one.golden and any(job_of(launch, {}).looks_like_training for launch in one.golden.launches)
    ]
    # A launcher also serves and evaluates, so the script's path decides among them.
    return max(trainers, key=lambda case: "train" in case.words[0], default=None)


def _surveyed(case: Case, settings: Settings) -> Surveyed:
    try:
        plan = traced(case, settings, timeout=_TRACE_SECONDS)
        if reason := why_no_golden(plan):
            is_a_launch_script = case.is_named or plan.launches or any(launches_in(str(case.path), settings.launchers))
            return Surveyed(case, problem=reason.removeprefix(f"{plan.target} ") if is_a_launch_script else None)
        golden = as_golden(plan, settings.root)
        if varying := compare(golden, as_golden(traced(case, settings, timeout=_TRACE_SECONDS), settings.root)):
            return Surveyed(case, problem=f"differs between two traces, in {varying[0]}")
    except NoSandbox:
        raise
    except ReproError as error:
        return Surveyed(case, problem=str(error))
    return Surveyed(case, golden)

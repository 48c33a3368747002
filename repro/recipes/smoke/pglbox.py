"""The smoke run of pglbox, which is also its demo."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import repro
from repro.api import Context, Flags, Plan, Script
from repro.devices.kinds import CUDA
from repro.recipes.kit.nodes import inside_scheduler_job
from repro.recipes.pglbox.data import ARCHIVE_LINE, HDFS_LINE
from repro.recipes.pglbox.recipe import CONFIG, TRAINER, Options
from repro.recipes.smoke import Planner
from repro.recipes.smoke.run import SmokeRun, split_command

_BUILT_IN_CONFIG = Path(repro.__file__).absolute().parent / "smoke/pglbox/config.yaml"
# The recipe changes these for the Python and the tools that it downloads.
_REAL_ONLY = (
    "PYTHONHOME",
    "PYTHONPATH",
    "LD_PRELOAD",
    "DEPENDENCY_HOME",
    "HADOOP_HOME",
    "GZSHELL",
    "PATH",
    "LD_LIBRARY_PATH",
)


def plan(real_plan: Planner[Options], options: Options, context: Context) -> Plan:
    smoke = SmokeRun("pglbox", context, CUDA)
    options = replace(options, config_file=options.config_file or str(_BUILT_IN_CONFIG), log_dir="log")
    real = real_plan(options, smoke.real_context(trainer_args=context.trainer_args))
    lines = tuple(line for line in real.status_lines if line not in (ARCHIVE_LINE, HDFS_LINE))
    # These are about the config and the nodes, which the smoke trainer uses too.
    smoke.script.warnings += real.warnings
    smoke.adopt(replace(real, status_lines=lines), without=_REAL_ONLY, FLAGS_selected_gpus="0")
    smoke.script.export(REPRO_SMOKE_DATA=smoke.folder / "data", REPRO_SMOKE_OUTPUT=smoke.folder)

    launcher, words = split_command(real, TRAINER)
    if context.path(Flags.of(words)["-m"]) == _BUILT_IN_CONFIG and context.exists(CONFIG):
        smoke.script.announce(f"using the built-in graph; `--config-file {CONFIG}` would train that config's graph")
    return smoke.swap_trainer(real, launcher, words)


def has_nothing_to_run(context: Context) -> bool:
    if inside_scheduler_job(Script("pglbox", context).environ):
        return False
    return not context.exists(CONFIG) and not context.exists(TRAINER)


def demo(real_plan: Planner[Options], options: Options, context: Context) -> Plan:
    """A smoke run that nobody asked for, and that says so first and last."""
    smoke = plan(real_plan, options, context)
    notice = f"This is the built-in demo graph, not a real job: {context.workdir} has no {CONFIG} or {TRAINER}."
    return replace(
        smoke,
        status_lines=(notice, *smoke.status_lines),
        closing_lines=(f"{notice} Pass --workdir to run a PaddleRec checkout.",),
    )

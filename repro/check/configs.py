"""Faults of a launch's configs: config-syntax, config-duplicate-key, config-number-as-text and config-conflict."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

from repro.check.batch_size import parallel_sizes
from repro.check.findings import ERROR, WARNING, Finding, found
from repro.compat.numbers import as_float
from repro.launch.configs.document import Problem
from repro.launch.configs.files import ending_of
from repro.launch.job import Job
from repro.launch.roles import role_of
from repro.launch.settings import Config, Setting, Settings, settings_of_config

# Unlike PyYAML, these read `7e-6` as a number.
_READ_EXPONENTS = {"omegaconf", "hydra", "ruamel", "jsonargparse", "hyperpyyaml"}
_MICRO, _ACCUMULATION = "train_micro_batch_size_per_gpu", "gradient_accumulation_steps"
_PRECISIONS = ("fp16", "bf16")
_SWITCHES = {"": 1.0, "true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
# accelerate refuses these beside a `deepspeed_config_file`.
_ONLY_IN_ONE_FILE = (
    "mixed_precision",
    *(
        f"deepspeed_config.{key}"
        for key in (_ACCUMULATION, "gradient_clipping", "zero_stage", "zero3_save_16bit_model")
    ),
    *(f"deepspeed_config.offload_{kind}_device" for kind in ("optimizer", "param")),
)


def config_faults(job: Job) -> Iterator[Finding]:
    for config in job.configs:
        for problem in config.document.problems:
            if problem.code != "config-number-as-text" or _is_read_as_text(problem, config, job):
                yield _finding(problem, config, job)
        if config.reader == "deepspeed":
            yield from _deepspeed_conflicts(job, config)
    yield from _launcher_conflicts(job)


def _is_read_as_text(problem: Problem, config: Config, job: Job) -> bool:
    converts = job.family.reads_exponents or job.launcher.trains or "TrlParser" in job.source.text
    is_meant_as_text = role_of(problem.key) is not None and problem.key.endswith(("name", "tag", "dir", "path"))
    return not (converts or is_meant_as_text or config.reader == "hydra" or _READ_EXPONENTS & job.source.imports)


def _finding(problem: Problem, config: Config, job: Job) -> Finding:
    is_refused = problem.code == "config-syntax" or (
        problem.code == "config-duplicate-key" and (config.reader == "hydra" or ending_of(config.path) == ".toml")
    )
    # DeepSpeed's own reader takes Hjson, and a config that another one names may be unused.
    is_error = is_refused and not problem.may_be_meant and config.reader != "other"
    if config.reader == "deepspeed":
        is_error = is_refused and _is_checked_by_the_trainer(job, config)
    finding = found(
        problem.code,
        problem.message,
        problem.key or None,
        severity=ERROR if is_error else WARNING,
        consequence="the file cannot be read"
        if is_error
        else "a strict reader refuses the file"
        if is_refused
        else None,
        fix=problem.fix,
        at=(config.path, problem.line),
    )
    # An unknown trainer may have a reader of its own, or not read the file.
    is_read = config.reader in ("hydra", "launcher") or job.is_recognised
    return finding._replace(stops_run=is_read and job.sees_our_files)


def _is_checked_by_the_trainer(job: Job, config: Config) -> bool:
    is_its_own = config.named_by is not None and config.named_by in job.settings
    return job.is_recognised and is_its_own and job.family.checks_deepspeed(job.settings)


def _deepspeed_conflicts(job: Job, config: Config) -> Iterator[Finding]:
    own, keys = Settings(settings_of_config(config)), job.family.deepspeed_keys
    is_sure = _is_checked_by_the_trainer(job, config)
    conflicts = [*_differing(own, job.settings, keys)]
    for kind, other in (_PRECISIONS, _PRECISIONS[::-1]):
        if own.is_on(f"{kind}.enabled") and job.settings.is_on(other) and not job.settings.find(kind):
            conflicts += _described(own.find(f"{kind}.enabled"), job.settings.find(other))
    for setting, message in conflicts:
        yield found("config-conflict", message, setting, is_sure=is_sure)
    total = own.number("train_batch_size")
    if total and not conflicts and not parallel_sizes(job) and (product := _batch_conflict(job, own, total)):
        message = f"train_batch_size is {total}, and {product}"
        is_sure = is_sure and not job.is_shape_assumed
        yield found("config-conflict", message, own.find("train_batch_size"), is_sure=is_sure)


def _batch_conflict(job: Job, own: Settings, total: int) -> str | None:
    """DeepSpeed's total is the micro batch x the accumulation x the processes."""
    factors = {"processes": job.world_size}
    for key in (_MICRO, _ACCUMULATION):
        of_the_trainer = job.settings.find(job.family.deepspeed_keys.get(key, ""))
        if own.number(key) or not of_the_trainer:
            factors[key] = own.number(key)
        else:
            factors[of_the_trainer.name] = job.settings.number(of_the_trainer.name)
    known = {name: size for name, size in factors.items() if size and size > 0}
    product = math.prod(known.values())
    is_whole = len(known) == len(factors)
    if total == product or (not is_whole and total % product == 0):
        return None
    shown = " x ".join(f"{name} {size}" for name, size in known.items())
    return f"{shown} makes {product}" + ("" if is_whole else ", which does not divide it")


def _launcher_conflicts(job: Job) -> Iterator[Finding]:
    options, settings = job.options, job.settings
    conflicts = [*_differing(options, settings, job.family.accelerate_keys)]
    precision = options.find("mixed_precision")
    for kind, other in (_PRECISIONS, _PRECISIONS[::-1]):
        if precision and precision.value == kind and settings.is_on(other):
            conflicts += _described(precision, settings.find(other))
    for setting, message in conflicts:
        yield found("config-conflict", message, setting, is_sure=False, consequence="one of the two is ignored")
    if options.find("deepspeed_config.deepspeed_config_file"):
        for repeated in filter(None, map(options.find, _ONLY_IN_ONE_FILE)):
            if repeated.origin == "config":
                message = f"{repeated.name} stands beside deepspeed_config_file, which accelerate refuses"
                yield found("config-conflict", message, repeated, is_sure=False, fix="set it in DeepSpeed's file alone")


def _differing(config: Settings, trainer: Settings, keys: Mapping[str, str]) -> Iterator[tuple[Setting, str]]:
    for key, name in keys.items():
        ours, theirs = config.find(key), trainer.find(name)
        a, b = _as_figure(ours), _as_figure(theirs)
        # "auto" takes the trainer's value, and a negative one means that the trainer has none.
        if a is not None and b is not None and b >= 0 and a != b:
            yield from _described(ours, theirs)


def _as_figure(setting: Setting | None) -> float | None:
    return _SWITCHES.get(setting.value.lower(), as_float(setting.value)) if setting else None


def _described(ours: Setting | None, theirs: Setting | None) -> Iterator[tuple[Setting, str]]:
    if ours and theirs:
        yield ours, f"{ours.spelling} is {ours.value}, and the trainer's {theirs.spelling} is {theirs.value or 'on'}"

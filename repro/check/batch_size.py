"""batch-size: the rules of the trainer's family."""

from __future__ import annotations

from collections.abc import Iterator

from repro.check.findings import Finding, found
from repro.compat.numbers import as_number
from repro.launch.job import Job
from repro.launch.roles import words_of
from repro.launch.settings import Setting, lookup_name

_PARALLEL_WORDS = {"parallel", "parallelism", "tp", "pp", "sp", "cp", "ep"}


def batch_size(job: Job) -> Iterator[Finding]:
    """Only the first broken rule, since the later ones build on it."""
    if not (fault := next(job.family.size_faults(job), None)):
        return
    known = set(map(lookup_name, job.family.parallel_sizes))
    unknown = [one for one in parallel_sizes(job) if lookup_name(one.name) not in known and "*" not in known]
    has_all_settings = not job.composition or job.composition.is_whole
    is_sure = job.is_recognised and has_all_settings and not unknown and not job.is_shape_assumed
    caveat = f", unless {unknown[0].name} changes the rule" if unknown else ""
    yield found("batch-size", fault.message + caveat, fault.about, is_sure=is_sure, fix=fault.fix)


def parallel_sizes(job: Job) -> list[Setting]:
    """Each setting that seems to split the model over several devices."""
    above_one = (setting for setting in job.settings.effective() if (as_number(setting.value) or 0) > 1)
    return [setting for setting in above_one if _PARALLEL_WORDS.intersection(words_of(setting.name))]

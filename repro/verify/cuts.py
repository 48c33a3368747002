"""Telling whether the cut of a long training's loaders may have broken a correct trainer, and how to cut less."""

from __future__ import annotations

import re
from collections.abc import Sequence

from repro.diagnose.failure import Failure, first_error
from repro.record.probe_report import Cut
from repro.record.streams import step_count_of
from repro.verify.kill_point import choose_kill
from repro.verify.trials import Trial, TrialRun

# Before its true last one, for each batch of an accumulation. Each further cut keeps so many times more.
KEPT_BATCHES, _GROWTH, _MOST_KEPT = 8, 16, 2048
# As from `len(loader) // 10`, or from the mean of the losses that were logged at every 50th batch.
_OF_A_SHORT_EPOCH = r"(ZeroDivision|Assertion|UnboundLocal|Name|Index|Statistics)Error|empty|zero\b(?!-)|positive"
_COUNTS_THE_DATA = r"assert .*len\([\w.]*(data|set|loader)"


def with_less_cut(trial: Trial, run: TrialRun, needs_a_save: bool) -> Trial | None:
    """Return the trial to make in place of that one, if there is reason for one."""
    if not (cuts := run.record.probe.cuts):
        return None
    kept = trial.run_options.probe.kept_batches
    uncut = trial.probing(kept_batches=0)
    longer = trial.probing(kept_batches=kept * _GROWTH) if kept < _MOST_KEPT else None
    if not run.fault:
        if not step_count_of(run.record):
            return longer or uncut
        has_ended_early = needs_a_save and not run.record.was_cut and not choose_kill(run.record, None)
        return uncut if has_ended_early else None
    error = first_error(run.run)
    if error and _needs_all_the_data(error, cuts):
        return uncut
    if not all(cut.is_shuffled for cut in cuts):
        return trial.probing(cuts_only_shuffled=True)
    return longer if error and re.search(_OF_A_SHORT_EPOCH, error.message) else None


def _needs_all_the_data(error: Failure, cuts: Sequence[Cut]) -> bool:
    """It asks for more batches, counts them, or names their true number, as where shapes do not match."""
    sizes = {str(size) for cut in cuts for size in (cut.batches, cut.samples)}
    if "StopIteration" in error.message or sizes.intersection(re.findall(r"[0-9]+", error.message)):
        return True
    return bool(re.search(_COUNTS_THE_DATA, "".join(error.context[-2:])))

"""Loader workers with the same samples or random numbers."""

from __future__ import annotations

from collections.abc import Sequence

from repro.analysis.rules.finding import Finding, NotApplicable
from repro.analysis.rules.observed import Observed
from repro.probe.random_states import TOLD
from repro.probe.schema import Batch
from repro.record.probe_report import Worker

_FIX_OF_A_GENERATOR = "seed it in each worker, from `torch.utils.data.get_worker_info().seed`"
_FIX_OF_A_STREAM = "let `__iter__` take only its worker's share, by `torch.utils.data.get_worker_info()`"
# One tensor may repeat by chance, as sorted labels do.
_ROUNDS_OF_A_BATCH, _ROUNDS_OF_A_TENSOR, _MOST_ROUNDS = 2, 3, 8


def find(observed: Observed) -> Finding | None:
    observed.require_torch()
    rank = observed.first_rank
    loaded = [(step, one) for step, one in observed.inputs_of(rank) if one.loader.workers > 1 and one.batches]
    if not loaded:
        raise NotApplicable("no loader of the training has two workers")
    step, workers = loaded[0][0], loaded[0][1].loader.workers
    if name := _shared_generator(observed.report.workers):
        evidence = "two workers began with the same state of it, and drew as much from it"
        message = f"the loader's workers draw the same random numbers from {TOLD.get(name, f'`{name}`')}"
        return Finding(message, _FIX_OF_A_GENERATOR, evidence, step=step, rank=rank.stream.rank)
    end = next((at for at, (_, one) in enumerate(loaded) if at and one.begins_an_epoch), len(loaded))
    batches = [batch for _, one in loaded[:end] for batch in one.batches]
    rounds = [batches[at : at + workers] for at in range(0, len(batches) - workers + 1, workers)][:_MOST_ROUNDS]
    count = min((len(batch.tensors) for batch in batches), default=0)
    if len(rounds) >= _ROUNDS_OF_A_BATCH and _repeats(rounds, slice(None)):
        message = (
            f"each of the loader's {workers} workers gives the same batches, so each is trained on {workers} times"
        )
        evidence = f"the workers' batches are equal in each of {len(rounds)} rounds"
        return Finding(message, _FIX_OF_A_STREAM, evidence, step=step, rank=rank.stream.rank)
    for at in range(count if len(rounds) >= _ROUNDS_OF_A_TENSOR else 0):
        if _repeats(rounds, slice(at, at + 1)):
            message = (
                f"the loader's workers give the same values for tensor {at + 1} of a batch, as from one random state"
            )
            evidence = (
                f"it is equal across the {workers} workers in each of {len(rounds)} rounds, and new in each round"
            )
            return Finding(
                message, f"find its generator, and {_FIX_OF_A_GENERATOR}", evidence, step=step, rank=rank.stream.rank
            )
    return None


def _shared_generator(workers: Sequence[Worker]) -> str | None:
    first: dict[tuple[str, str, int], int] = {}
    for one in workers:
        for name, digest in one.drawn.items():
            if first.setdefault((one.epoch, name, digest), one.worker) != one.worker:
                return name
    return None


def _repeats(rounds: Sequence[Sequence[Batch]], part: slice) -> bool:
    """Workers deliver in turn."""
    seen = [{tuple(batch.tensors[part]) for batch in batches} for batches in rounds]
    return all(len(one) == 1 for one in seen) and len(set().union(*seen)) == len(rounds)

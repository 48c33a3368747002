"""A save that holds the initial weights after the live ones moved."""

from __future__ import annotations

from repro.analysis.rules.finding import Finding, NotApplicable
from repro.analysis.rules.observed import Observed
from repro.launch.roles import words_of
from repro.messages import some

_MOST = 0.5
# Such a file is not meant to have the newest weights.
_OTHER_FILES = {"best", "init", "initial", "ema", "ref", "reference", "teacher", "base", "target"}


def find(observed: Observed) -> Finding | None:
    histories = [one for one in observed.histories if one.rank == observed.first_rank.stream.rank]
    saves = [line.saved for line in observed.lines if line.saved]
    if not saves:
        raise NotApplicable("it saves no weights after a step")
    firsts = {name: digest for one in histories for name, digest in one.first_values().items()}
    later = {digest for one in histories for own in one.digests("parameter") for digest in own.values()}
    trained = later - set(firsts.values())
    if any(not trained.isdisjoint(save.tensors.split()) for save in saves):
        return None
    for history in histories:
        began = history.first_values()
        for save in (one for one in saves if _OTHER_FILES.isdisjoint(words_of(one.file))):
            at = sum(use.step <= save.step for use in history.uses) - 1
            live = list(history.digests("parameter"))[at] if at >= 0 else {}
            moved, saved = (
                [name for name, digest in live.items() if digest != began.get(name)],
                set(save.tensors.split()),
            )
            names = [name for name in moved if began.get(name) in saved]
            if len(names) > _MOST * len(moved):
                return Finding(
                    f"{save.file or 'the save'} holds the weights from before the training, "
                    "and no save has the trained ones",
                    "take `state_dict()` from the model that trains, at the time of the save",
                    f"{some(names, 3)} have their first values in it, though the live ones had moved",
                    step=save.step,
                    rank=history.rank,
                    line=save.line,
                    tensors=names,
                )
    return None

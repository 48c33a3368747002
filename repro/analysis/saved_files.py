"""Comparing the files that two test runs saved, by their tensors."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from repro.analysis.pairing import paired_names
from repro.analysis.results import OF_THE_MACHINE, Reach
from repro.analysis.verdict import Coverage, Difference, Part, What
from repro.launch.roles import words_of
from repro.probe.saves import STATE_ENDINGS, shape_of
from repro.record.model import Record, Run
from repro.record.saved_files import SavedFile, saved_files_of

# They hold a run's arguments, or generators that may never have been used.
_NO_WEIGHTS = ("training_args", "rng_state", "random_states", "args.")


class Files(NamedTuple):
    count: int = 0  # type: ignore[assignment]
    coverage: Coverage = Coverage()
    difference: Difference | None = None


def compare_saved(a: Run, b: Run, reach: Reach, ahead: int = 0) -> Files:
    left, right = _files_of(a), _files_of(b)
    if left is None or right is None:
        return Files(coverage=Coverage.without("only a test run reads them", Part.SAVED_FILES))
    left, right = ([one for one in side if _may_hold_weights(one)] for side in (left, right))
    pairs = list(paired_files(left, right, reach, ahead))
    count, gaps = 0, []
    for x, y in pairs:
        if problem := x.problem or y.problem:
            gaps.append(f"{x.name}: {problem}")
        elif names := _differing_tensors(x, y, reach.is_resumed):
            return Files(count, difference=Difference(What.SAVED_FILE, names=names, label=x.name))
        elif x.digest != y.digest and not (reach.is_resumed and x.integers):
            gaps.append(f"the bytes of {x.name} differ, and it has no tensor that repro can read")
        elif len(x.tensors) != len(y.tensors) and not reach.is_resumed:
            gaps.append(f"{x.name} has other tensors in each run")
        else:
            count += bool(x.tensors) or x.digest == y.digest
    if not (reach.is_cut or reach.is_resumed):
        paired = {one.name for pair in pairs for one in pair}
        gaps += (f"only one run saved {one.name} there" for one in (*left, *right) if one.name not in paired)
    if gaps or not count:
        return Files(count, Coverage.without(gaps[0] if gaps else "none that both runs saved", Part.SAVED_FILES))
    return Files(count, Coverage.of(Part.SAVED_FILES))


def has_other_counts(unbroken: Record, killed: Record, resumed: Record, ahead: int) -> bool:
    """Tell whether the resumed run saved other whole numbers than the unbroken one, where two runs agree on them."""
    files = [saved_files_of(record) or () for record in (unbroken, killed, resumed)]
    noise = {key for x, y in paired_files(files[0], files[1], Reach(is_cut=True)) for key in _other_counts(x, y)}
    pairs = paired_files(files[0], files[2], Reach(is_cut=True, is_resumed=True), ahead)
    return any(key not in noise for x, y in pairs for key in _other_counts(x, y))


def _other_counts(x: SavedFile, y: SavedFile) -> Iterator[str]:
    """A generator that the steps do not draw on may rightly be in another state."""
    for key, digest in x.integers.items():
        is_random = {"rng", "random"}.intersection(words_of(f"{x.name.rpartition('/')[2]} {key}"))
        if y.integers.get(key, digest) != digest and not is_random and not _is_of_times(key):
            yield key


def _files_of(run: Run) -> list[SavedFile] | None:
    every = [None if node.training else saved_files_of(node) for node in run.nodes]
    return None if None in every else [one for files in every for one in files or ()]


def _may_hold_weights(file: SavedFile) -> bool:
    is_by_name = file.name.endswith(STATE_ENDINGS) and not file.name.rpartition("/")[2].startswith(_NO_WEIGHTS)
    return bool(file.tensors) or is_by_name


def paired_files(
    left: Sequence[SavedFile], right: Sequence[SavedFile], reach: Reach, ahead: int = 0
) -> Iterator[tuple[SavedFile, SavedFile]]:
    """Give those that were saved after the same step. A name may hold a date, so other digits in it do not count."""
    unmatched = list(right)

    def is_at_one_step(x: SavedFile, y: SavedFile) -> bool:
        return x.step == y.step + ahead if x.step and y.step else not reach.is_cut

    waiting = []
    for x in left:
        if y := next((one for one in unmatched if one.name == x.name), None):
            unmatched.remove(y)
            if is_at_one_step(x, y):
                yield x, y
        else:
            waiting.append(x)
    for x in sorted(waiting, key=lambda one: one.name) if not reach.is_resumed else ():
        alike = [one for one in unmatched if shape_of(one.name) == shape_of(x.name) and is_at_one_step(x, one)]
        if alike and (x.step or x.name.rpartition("/")[2] == alike[0].name.rpartition("/")[2]):
            unmatched.remove(y := min(alike, key=lambda one: one.name))
            yield x, y


def _differing_tensors(x: SavedFile, y: SavedFile, is_resumed: bool) -> list[str]:
    """After a resume, a history of the losses may be shorter."""
    a, b = _shapes(x.tensors), _shapes(y.tensors)
    pairs = {name: name for name in a if a[name] == b.get(name)} if is_resumed else paired_names(a, b)
    return [name for name, other in pairs.items() if x.tensors[name] != y.tensors[other] and not _is_of_times(name)]


def _shapes(tensors: Mapping[str, str]) -> dict[str, str]:
    return {name: entry.partition(":")[0] for name, entry in tensors.items()}


def _is_of_times(key: str) -> bool:
    """A weight's name has dots, and may be `time_embed.weight`."""
    words = (word for part in key.split("/") if "." not in part for word in words_of(part))
    return "." not in key and "_parameters" not in key and any(word in OF_THE_MACHINE - {"in", "per"} for word in words)

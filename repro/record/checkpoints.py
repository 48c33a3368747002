"""The checkpoints among the saves that the probe saw."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from repro.launch.roles import words_of
from repro.probe.saves import LOGS, shape_of
from repro.record.model import Record
from repro.record.saves import Save

# Copies of a checkpoint, or of its weights, from the least useful.
_COPIES = ({"best", "ema"}, {"last", "latest", "final"})


class Checkpoint(NamedTuple):
    launch: int
    # The step before it; or 0 and its `number`, for a trainer whose steps the probe cannot see.
    step: int
    number: int
    # Those that hold the training's state, each with its size; and the rest of the save.
    files: Mapping[str, int]
    others: tuple[str, ...]
    save: Save

    @property
    def is_in_background(self) -> bool:
        return self.save.is_in_background

    @property
    def shapes(self) -> Counter[str]:
        """Count its files by what their names have in common with those of other saves."""
        regular = (path for path in self.others if not _is_a_copy(path, _COPIES[0]))
        return Counter(map(shape_of, (*self.files, *regular)))

    def is_on_disk(self) -> bool:
        """Tell whether its files are still as they were closed. A later save may have begun to overwrite them."""
        beside = (path for path in self.others if _has_a_number(path.removeprefix(os.path.dirname(self.folder))))
        return all(self.save.is_unchanged(path) for path in (*self.files, *beside))

    @property
    def size(self) -> int:
        return sum(self.files.values())

    @property
    def folder(self) -> str:
        return os.path.commonpath([os.path.dirname(path) for path in self.files])

    def places(self) -> list[str]:
        """What a trainer may want to be given, the likelier first: the file, or the folder of a save of several."""
        first, *more = self.files
        beside = [path for path in self.others if os.path.dirname(path) == self.folder]
        is_numbered = _has_a_number(self.folder)
        if more or first.endswith(".distcp"):
            return [self.folder, max(self.files, key=self.files.__getitem__)]
        if beside and (is_numbered or not _has_a_number(first)):
            return [self.folder, first]
        return [first, self.folder] if beside or is_numbered else [first]


def _has_a_number(path: str) -> bool:
    return bool(re.search(r"[0-9]", os.path.basename(path)))


def checkpoints_of(record: Record) -> list[Checkpoint]:
    """Return those that were written whole, from the oldest."""
    found = list(_whole(attempted_checkpoints(record)))
    # A save that is far smaller than its launch's largest is one of samples, or of the weights alone.
    largest = {one.launch: one.size for one in sorted(found, key=lambda one: one.size)}
    large = [one for one in found if 2 * one.size > largest[one.launch]]
    periodic = {one.launch for one in large if not _is_a_copy(next(iter(one.files)), _COPIES[0])}
    return [one for one in large if one.launch not in periodic or not _is_a_copy(next(iter(one.files)), _COPIES[0])]


def attempted_checkpoints(record: Record) -> list[Checkpoint]:
    """Return also those that were broken off, from the oldest."""
    saves = list(map(Save.from_document, record.probe.saves))
    with_states = {save.launch for save in saves if save.states}
    return [one for save in saves if (one := _checkpoint(save, save.launch in with_states)).files]


def _whole(attempted: Iterable[Checkpoint]) -> Iterator[Checkpoint]:
    """All its files are closed; and the trainer went on to its next step, or it has all the files of the one before."""
    before: dict[int, Checkpoint] = {}
    for one in attempted:
        earlier = before.get(one.launch)
        if earlier and not one.save.went_on and (one.is_in_background or not one.step):
            one = _without_drafts(one, earlier)
        save = one.save
        is_a_best = _is_a_copy(next(iter(one.files)), _COPIES[0])
        if save.went_on and not save.is_in_background:
            is_finished = True
        elif earlier and not is_a_best:
            is_finished = not earlier.shapes - one.shapes
        else:
            is_finished = save.went_on or save.is_quiet
        if is_finished and not save.unclosed:
            before |= {} if is_a_best else {one.launch: one}
            yield one


def _without_drafts(one: Checkpoint, earlier: Checkpoint) -> Checkpoint:
    """With no step between them, the next save's first file counts to this one until it gets its final name."""
    drafts = {path for path in one.files if shape_of(path) not in earlier.shapes}
    if drafts == one.files.keys():
        return one
    save = replace(one.save, unclosed=[path for path in one.save.unclosed if path not in drafts])
    return one._replace(files={path: size for path, size in one.files.items() if path not in drafts}, save=save)


def _checkpoint(save: Save, knows_states: bool) -> Checkpoint:
    others = [path for path in save.files if not re.search(LOGS, path)]
    paths = list(save.states) if knows_states else [path for path in others if _has_a_number(path)] or others
    for words in _COPIES:
        paths = [path for path in paths if not _is_a_copy(path, words)] or paths
    files = {path: save.files[path] for path in paths}
    rest = tuple(path for path in others if path not in files and path not in save.states)
    return Checkpoint(save.launch, save.step, save.number, files, rest, save)


def _is_a_copy(path: str, words: set[str]) -> bool:
    return bool(words.intersection(words_of("/".join(path.split("/")[-2:]))))

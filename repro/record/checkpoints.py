"""The checkpoints among the saves that the probe saw."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from repro.launch.roles import words_of
from repro.record.model import Record

# Copies of a checkpoint, or of its weights, from the least useful.
_COPIES = ({"best", "ema"}, {"last", "latest", "final"})
_LOGS = r"\.(log|out|err|txt|csv|tsv|jsonl|png|jpe?g|wav|html|lock|py)$|tfevents|/wandb/"


class Checkpoint(NamedTuple):
    launch: int
    # The step before it; or 0 and its `number`, for a trainer whose steps the probe cannot see.
    step: int
    number: int
    # Those that hold the training's state, each with its size; and the rest of the save.
    files: Mapping[str, int]
    others: tuple[str, ...]
    is_in_background: bool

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
    """A save that is far smaller than its launch's largest is one of samples, or of the weights alone."""
    saves = record.probe.get("saves", ())
    with_states = {save["launch"] for save in saves if save["states"]}
    found = [one for save in saves if (one := _checkpoint(save, save["launch"] in with_states)).files]
    largest = {one.launch: one.size for one in sorted(found, key=lambda one: one.size)}
    large = [one for one in found if 2 * one.size > largest[one.launch]]
    periodic = {one.launch for one in large if not _is_a_copy(next(iter(one.files)), _COPIES[0])}
    return [one for one in large if one.launch not in periodic or not _is_a_copy(next(iter(one.files)), _COPIES[0])]


def _checkpoint(save: Mapping[str, Any], knows_states: bool) -> Checkpoint:
    others = [path for path in save["files"] if not re.search(_LOGS, path)]
    paths = save["states"] if knows_states else [path for path in others if _has_a_number(path)] or others
    for words in _COPIES:
        paths = [path for path in paths if not _is_a_copy(path, words)] or paths
    files = {path: save["files"][path] for path in paths}
    rest = tuple(path for path in others if path not in files and path not in save["states"])
    return Checkpoint(save["launch"], save["step"], save["number"], files, rest, save["is_in_background"])


def _is_a_copy(path: str, words: set[str]) -> bool:
    return bool(words.intersection(words_of("/".join(path.split("/")[-2:]))))

"""Fingerprints of many tensors at once, computed on their device in integers, so that no order of sums matters.

A tensor's bits become lanes of at most 32 bits. Each lane is multiplied by a random odd number of 64 bits that belongs
to its place in a row, and the row's products are summed modulo 2**64. The sums of a tensor's rows are lanes again. So
any one change of bits or of places goes unnoticed with a chance of about 2**-32 at the most.
"""

from __future__ import annotations

import hashlib
import math
import struct
from itertools import accumulate
from typing import Any, Hashable, Iterable, Iterator, NamedTuple, Sequence

from .framework import TensorOps

ROW = 4096
# So many values are worked on at once: on a CPU what its cache holds, and on a device enough to keep it busy.
_AT_ONCE_ON_A_CPU, _AT_ONCE = 1 << 16, 1 << 22
_WEIGHTS: list[int] = [number | 1 for number in struct.unpack(f"<{ROW}q", hashlib.shake_128(b"repro").digest(8 * ROW))]
_MASK = (1 << 64) - 1


class _Piece(NamedTuple):
    """At most one row of lanes, and the number of the fingerprint that they go into."""

    group: int
    lanes: Any


class _Reduction(NamedTuple):
    """Of one tensor: the sums of its whole rows, as they come in, and the lanes after the last of those."""

    sums: list[Any]
    rest: list[Any]


class _Adder:
    """Weighted sums on one device."""

    def __init__(self, ops: TensorOps, like: Any) -> None:
        self._ops, self._weights = ops, ops.vector(_WEIGHTS, like)
        self.device = ops.device(like)
        self._at_once = _AT_ONCE_ON_A_CPU if ops.is_on_the_cpu(like) else _AT_ONCE
        self._first_weights: dict[int, Any] = {}
        self._ends: dict[tuple[int, ...], Any] = {}
        # The whole rows of small tensors wait for others, so that one kernel serves many.
        self._waiting: list[tuple[Any, _Reduction]] = []
        self._waiting_lanes = 0

    def is_exact(self) -> bool:
        """Try a known answer, since an NPU may sum integers as floats."""
        numbers = self._ops.vector(_WEIGHTS * 2, self._weights)
        lanes = struct.unpack(f"<{2 * ROW}i", struct.pack(f"<{ROW}q", *_WEIGHTS))
        row_sums = [_weighted_sum(lanes[:ROW]), _weighted_sum(lanes[ROW:])] * 2
        expected = _weighted_sum(struct.unpack("<8i", struct.pack("<4Q", *row_sums)))
        try:
            (found,) = self._ops.joined(self.sums(self.rows_of([self.begin(numbers)])[0])).tolist()
        except (RuntimeError, ValueError):
            return False
        return bool(found & _MASK == expected)

    def begin(self, tensor: Any) -> _Reduction:
        ops, count, reduction = self._ops, math.prod(tensor.shape), _Reduction([], [])
        for start in range(0, count, self._at_once):
            lanes = ops.lanes(tensor if count <= self._at_once else _stretch(tensor, start, start + self._at_once))
            whole = lanes.shape[0] - lanes.shape[0] % ROW
            if whole < lanes.shape[0]:
                # A view would keep a copy of the whole tensor alive.
                reduction.rest.append(lanes[whole:].clone() if whole else lanes)
            if whole:
                if self._waiting_lanes + whole > self._at_once:
                    self._sum_the_waiting()
                self._waiting.append((lanes[:whole] if reduction.rest else lanes, reduction))
                self._waiting_lanes += whole
        return reduction

    def _sum_the_waiting(self) -> None:
        waiting, self._waiting, self._waiting_lanes = self._waiting, [], 0
        if len(waiting) == 1:
            waiting[0][1].sums.append(self._ops.row_sums(waiting[0][0], self._weights))
        elif waiting:
            sums, start = self._ops.row_sums(self._ops.joined([lanes for lanes, _ in waiting]), self._weights), 0
            for lanes, reduction in waiting:
                reduction.sums.append(sums[start : (start := start + lanes.shape[0] // ROW)])

    def rows_of(self, reductions: Sequence[_Reduction]) -> list[list[Any]]:
        """Finish each as a few vectors of at most one row."""
        self._sum_the_waiting()
        sums = [one.sums[0] if len(one.sums) == 1 else self._ops.joined(one.sums) for one in reductions if one.sums]
        inner = iter(self.rows_of(list(map(self.begin, sums))) if sums else ())
        return [[*(next(inner) if one.sums else ()), *one.rest] for one in reductions]

    def sums(self, rows: Sequence[Any]) -> list[Any]:
        """Return vectors that hold, for each row, the running sum of all the products of its batch."""
        return [self._running_sums(batch) for batch in self.batches(rows)]

    def batches(self, rows: Sequence[Any]) -> Iterator[Sequence[Any]]:
        size = _AT_ONCE // ROW
        return (rows[start : start + size] for start in range(0, len(rows), size))

    def _running_sums(self, rows: Sequence[Any]) -> Any:
        ops, lengths = self._ops, tuple(row.shape[0] for row in rows)
        if lengths not in self._ends:
            if len(self._ends) > 64:
                self._ends.clear()
            self._ends[lengths] = ops.vector([end - 1 for end in accumulate(lengths)], self._weights)
        for length in set(lengths) - self._first_weights.keys():
            self._first_weights[length] = self._weights[:length]
        weights = ops.joined([self._first_weights[length] for length in lengths])
        return ops.sums_at(ops.joined(rows) * weights, self._ends[lengths])


class Fingerprints:
    def __init__(self, ops: TensorOps) -> None:
        self._ops = ops
        # None for a device whose integers are not exact.
        self._adders: dict[Hashable, _Adder | None] = {}

    def of(self, groups: Iterable[Sequence[Any]], exact: Sequence[Any] = ()) -> tuple[list[int], list[list[int]]]:
        """Return one for each group of tensors, and the lanes of the `exact` ones. Each device makes one transfer."""
        ops = self._ops
        totals: list[int] = []
        copies = [[0]] * len(exact)
        begun: dict[_Adder, list[tuple[int, _Reduction]]] = {}
        for index, group in enumerate(groups):
            totals.append(0)
            for part in (part for tensor in group for part in ops.parts(tensor)):
                totals[index] = _folded(totals[index], hash(tuple(part.shape)))
                own, moved = self._adder_for(part)
                begun.setdefault(own, []).append((index, own.begin(moved)))
        pieces: dict[Hashable, list[_Piece]] = {}
        for own, pairs in begun.items():
            rows = own.rows_of([reduction for _, reduction in pairs])
            pieces[own.device] = [_Piece(index, row) for (index, _), of_one in zip(pairs, rows) for row in of_one]
        wanted: dict[Hashable, list[_Piece]] = {}
        for index, tensor in enumerate(exact):
            wanted.setdefault(ops.device(tensor), []).append(_Piece(index, ops.lanes(tensor)))
        for device in sorted({*pieces, *wanted}, key=str):
            summed, copied, adder = pieces.get(device, []), wanted.get(device, []), self._adders.get(device)
            vectors = adder.sums([piece.lanes for piece in summed]) if adder else []
            vectors += (piece.lanes for piece in copied)
            numbers = iter(ops.joined(vectors).tolist() if vectors else ())
            for batch in adder.batches(summed) if adder else ():
                before = 0
                for piece, running in zip(batch, numbers):
                    totals[piece.group] = _folded(totals[piece.group], running - before)
                    before = running
            for piece in copied:
                copies[piece.group] = [next(numbers) for _ in range(piece.lanes.shape[0])]
        return totals, copies

    def _adder_for(self, tensor: Any) -> tuple[_Adder, Any]:
        """Return it with the tensor, which is copied to the CPU where its own device cannot be trusted."""
        device = self._ops.device(tensor)
        if device not in self._adders:
            adder = _Adder(self._ops, tensor)
            self._adders[device] = adder if adder.is_exact() else None
        if trusted := self._adders[device]:
            return trusted, tensor
        if self._ops.is_on_the_cpu(tensor):
            raise RuntimeError("sums of 64-bit integers are not exact here, so no fingerprint can be trusted")
        return self._adder_for(tensor.cpu())


def _folded(total: int, number: int) -> int:
    return (total * _WEIGHTS[0] + number) & _MASK


def _weighted_sum(lanes: Sequence[int]) -> int:
    return sum(lane * weight for lane, weight in zip(lanes, _WEIGHTS)) & _MASK


def _stretch(tensor: Any, start: int, end: int) -> Any:
    """Return those of its values, in their order. Of one that is not contiguous, little more than they are copied."""
    if tensor.is_contiguous() or len(tensor.shape) == 1:
        return tensor.reshape([-1])[start:end]
    length = math.prod(tensor.shape[1:])
    first, last = start // length, (end - 1) // length
    if first == last:
        return _stretch(tensor[first], start - first * length, end - first * length)
    return tensor[first : last + 1].reshape([-1])[start - first * length : end - first * length]

"""Fingerprints of many tensors at once, computed on their device in integers, so that no order of sums matters.

A tensor's bits become lanes of at most 32 bits. Each lane is multiplied by a number that depends on its place, and the
products are summed modulo 2**64. A large tensor is first reduced to the sums of its rows, which takes one pass over it.
"""

from __future__ import annotations

import hashlib
import math
import struct
from itertools import accumulate
from typing import Any, Hashable, Sequence

# Up to this many values, the place of each one counts; in a vector or a few rows, up to the second.
SMALL, _SMALL_VECTOR, _FEW_ROWS = 2048, 1 << 14, 16
_ROW_OF_A_VECTOR, _PERIOD, _MOST_LAYOUTS = 512, 4099, 8
_MASK = (1 << 64) - 1


class Arithmetic:
    """The few operations that a framework must give. Its tensors have `*`, `%`, `//`, slices and `tolist`."""

    def parts(self, tensor: Any) -> Sequence[Any]:
        """The plain tensors that hold this process's share of it."""
        raise NotImplementedError

    def device(self, tensor: Any) -> Hashable:
        raise NotImplementedError

    def lanes(self, tensor: Any) -> Any:
        """Its bits as a vector of integers of at most 32 bits."""
        raise NotImplementedError

    def row_sums(self, tensor: Any, length: int) -> Any:
        """The lanes of the 64-bit sum of each row's bits. `length` divides its number of values."""
        raise NotImplementedError

    def joined(self, vectors: Sequence[Any]) -> Any:
        """As one of 64-bit integers."""
        raise NotImplementedError

    def vector(self, numbers: Sequence[int], like: Any) -> Any:
        raise NotImplementedError

    def sums_at(self, vector: Any, places: Any) -> Any:
        """Its running sum at those places."""
        raise NotImplementedError


class Fingerprints:
    def __init__(self, arithmetic: Arithmetic) -> None:
        self._ops = arithmetic
        self._weights: dict[Hashable, Any] = {}
        self._layouts: dict[Hashable, tuple[Any, Any]] = {}

    def of(
        self, groups: Sequence[Sequence[Any]], small: int = SMALL, exact: Sequence[Any] = ()
    ) -> tuple[list[int], list[list[int]]]:
        """One for each group of tensors; and the lanes of the `exact` ones. Each device makes one transfer."""
        ops = self._ops
        totals, copies = [0] * len(groups), [[0]] * len(exact)
        pieces: dict[Hashable, list[tuple[int, int, Any]]] = {}
        for index, group in enumerate(groups):
            parts = [part for tensor in group for part in ops.parts(tensor)]
            for position, part in enumerate(parts):
                shape = tuple(part.shape)
                totals[index] += hash(shape)
                own = pieces.setdefault(ops.device(part), [])
                own += ((index, 2 * position + 1, lanes) for lanes in self._lanes(part, shape, small))
        wanted: dict[Hashable, list[tuple[int, Any]]] = {}
        for index, tensor in enumerate(exact):
            wanted.setdefault(ops.device(tensor), []).append((index, ops.lanes(tensor)))
        for device in {*pieces, *wanted}:
            summed, copied = pieces.get(device, []), wanted.get(device, [])
            vectors = [self._running_sums(device, [lanes for _, _, lanes in summed])] if summed else []
            vectors += (lanes for _, lanes in copied)
            numbers = iter(ops.joined(vectors).tolist() if vectors else ())
            before = 0
            for (index, factor, _), running in zip(summed, numbers):
                totals[index] += factor * (running - before)
                before = running
            for index, lanes in copied:
                copies[index] = [next(numbers) for _ in range(lanes.shape[0])]
        return [total & _MASK for total in totals], copies

    def _lanes(self, tensor: Any, shape: tuple[int, ...], small: int) -> list[Any]:
        ops, count = self._ops, math.prod(shape)
        rows = next((length for length in shape if length > 1), 1)
        if count > small and _FEW_ROWS <= rows < count:
            return [ops.row_sums(tensor, count // rows)]
        if count <= max(small, _SMALL_VECTOR):
            return [ops.lanes(tensor)] if count else []
        flat, end = tensor.reshape([-1]), count - count % _ROW_OF_A_VECTOR
        return [
            ops.row_sums(flat[:end], _ROW_OF_A_VECTOR),
            *([ops.lanes(flat[end:])] if end < count else []),
        ]

    def _running_sums(self, device: Hashable, lanes: list[Any]) -> Any:
        ops, lengths = self._ops, tuple(one.shape[0] for one in lanes)
        if (device, lengths) not in self._layouts:
            if len(self._layouts) >= _MOST_LAYOUTS:
                del self._layouts[next(iter(self._layouts))]
            weights = self._weights_up_to(max(lengths), device, lanes[0])
            ends = ops.vector([end - 1 for end in accumulate(lengths)], lanes[0])
            self._layouts[device, lengths] = ops.joined([weights[:length] for length in lengths]), ends
        weights, ends = self._layouts[device, lengths]
        return ops.sums_at(ops.joined(lanes) * weights, ends)

    def _weights_up_to(self, length: int, device: Hashable, like: Any) -> Any:
        """Odd, so that no change of one lane is lost. They draw on no random generator of the trainer's."""
        if device not in self._weights or self._weights[device].shape[0] < length:
            numbers = struct.unpack(f"<{_PERIOD}q", hashlib.shake_128(b"repro").digest(8 * _PERIOD))
            period = self._ops.vector([number | 1 for number in numbers], like)
            factors = self._ops.vector(range(1, 2 * (length // _PERIOD + 1), 2), like)
            self._weights[device] = (factors.reshape([-1, 1]) * period.reshape([1, -1])).reshape([-1])
        return self._weights[device]

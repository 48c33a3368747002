"""A few numbers for each tensor, from which the distance between two tensors can be estimated.

A sketch has sums of the tensor's values, each with signs that depend only on a value's place. It is linear, so the
sketches of shards add up to that of the whole, and the sketch of a difference is the difference of the sketches.
"""

from __future__ import annotations

import base64
import hashlib
import struct
import zlib
from typing import Any, Hashable, Sequence

from . import schema
from .framework import Framework

# The width is a prime, so that it lines up with no tensor's rows.
_WIDTH, ROUNDS, _BLOCK_ROWS = 31, 2, 1 << 17
_BLOCK = _WIDTH * _BLOCK_ROWS
SAMPLES = 32


class Sketches:
    def __init__(self, framework: Framework) -> None:
        self._framework = framework
        self._signs: dict[Hashable, Any] = {}

    def of(self, flat: Any, start: int = 0) -> Any:
        """`start` is the place of its first value in the whole tensor."""
        end = start + flat.shape[0]
        edges = [start, *range(start - start % _BLOCK + _BLOCK, end, _BLOCK), end]
        first, *rest = (self._of_a_block(flat[a - start : b - start], a) for a, b in zip(edges, edges[1:]))
        return sum(rest, first)

    def _of_a_block(self, flat: Any, start: int) -> Any:
        block, offset = divmod(start, _BLOCK)
        first, before = divmod(offset, _WIDTH)
        rows = self._framework.padded(flat, before, -(before + flat.shape[0]) % _WIDTH).reshape([-1, 1, _WIDTH])
        # A matrix product would be rounded as the trainer's settings say.
        sums = (rows * self._signs_up_to(first + rows.shape[0], rows)[first:]).sum(0).reshape([-1])
        return -sums if block and hashlib.sha256(b"%d" % block).digest()[0] & 1 else sums

    def _signs_up_to(self, rows: int, like: Any) -> Any:
        device = self._framework.device(like)
        if device not in self._signs or self._signs[device].shape[0] < rows:
            drawn = hashlib.shake_128(b"repro").digest(ROUNDS * min(4 * rows, _BLOCK_ROWS))
            signs = self._framework.vector([1 - 2 * (byte & 1) for byte in drawn], like)
            self._signs[device] = self._framework.padded(signs, 0, 0).reshape([-1, ROUNDS, 1])
        return self._signs[device][:rows]


class Summary:
    """Of all the tensors that passed one place in a step. Neither their order nor their split into batches counts."""

    def __init__(self, framework: Framework) -> None:
        self._framework = framework
        self._columns: Any = None
        self._norms: list[Any] = []
        self.count = 0

    def add(self, tensor: Any, factor: Any = None) -> None:
        columns, norm = self._framework.columns_and_norm(tensor)
        if factor is not None:
            columns, norm = columns * factor, norm * factor
        if self._columns is not None:
            longest = max(columns.shape[0], self._columns.shape[0])
            earlier, own = (self._padded_to(longest, one) for one in (self._columns, columns))
            columns = earlier + own
        self._columns = columns
        self._norms.append(norm)
        self.count += self._framework.count(tensor)

    def _padded_to(self, length: int, vector: Any) -> Any:
        return vector if vector.shape[0] == length else self._framework.padded(vector, 0, length - vector.shape[0])

    def finished(self, sketches: Sketches) -> schema.Summary | None:
        if not self.count:
            return None
        squares = sum(float(norm) ** 2 for norm in self._norms)
        return schema.Summary(self.count, squares, packed(sketches.of(self._columns).tolist()))


def sampled_places(size: int) -> list[int]:
    """One in each stretch of the whole tensor."""
    count = min(size, SAMPLES)
    edges = [size * number // count for number in range(count + 1)] if count else []
    return [start + zlib.crc32(b"%d" % start) % (end - start) for start, end in zip(edges, edges[1:])]


def packed(numbers: Sequence[float]) -> str:
    return base64.b64encode(struct.pack(f"<{len(numbers)}f", *numbers)).decode()


def unpacked(text: str) -> list[float]:
    return [number for (number,) in struct.iter_unpack("<f", base64.b64decode(text))]

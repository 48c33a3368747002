"""How far two steps are apart, as shares of their own size, and how far rounding can take them."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from repro.analysis.merged_ranks import Summary, Tensor
from repro.probe.sketches import ROUNDS

# The distance from 1 to the next number. The probe's own sums are in float32, so float64 counts as that.
_EPSILONS = {"float32": 2.0**-23, "tf32": 2.0**-10, "float16": 2.0**-10, "bfloat16": 2.0**-7}
_FLOAT8_EPSILON = 2.0**-3
# A gradient below this share of a usual one is judged against that share, since it may be rounding alone.
_SMALL_GRADIENT = 0.1
_KINK, _LEAST_SAMPLES = 0.01, 8


def epsilon_of(number_format: str) -> float:
    return _FLOAT8_EPSILON if number_format.startswith("float8") else _EPSILONS.get(number_format, _EPSILONS["float32"])


def coarsest(formats: Iterable[str]) -> str:
    return max(["float32", *sorted(formats)], key=epsilon_of)


class Tolerances(NamedTuple):
    loss: float
    activation: float
    # For all gradients as one vector, and for that of one tensor.
    gradients: float
    gradient: float
    update: float
    lr: float

    @classmethod
    def of(cls, number_format: str) -> Tolerances:
        """About half of the digits must agree."""
        half = math.sqrt(epsilon_of(number_format))
        return cls(half / 4, half / 2, half, 3 * half, 4 * half, 1e-6)

    def past_a_kink(self) -> Tolerances:
        """A value that is rounded across zero changes a ReLU's gradient by far more than it changes the loss."""
        return self._replace(gradients=max(self.gradients, _KINK), gradient=max(self.gradient, 3 * _KINK))

    def widened(self, drift: float) -> Tolerances:
        return Tolerances._make(value + drift for value in self)._replace(lr=self.lr)


def share(difference: float, size: float) -> float:
    """Infinite where either side is not finite."""
    if not math.isfinite(difference + size):
        return math.inf
    return difference / size if difference else 0.0


def of_numbers(a: float, b: float) -> float:
    return share(abs(a - b), max(abs(a), abs(b)))


def of_summaries(a: Summary, b: Summary) -> float:
    """A sum may cancel, so the size of the values counts too."""
    sizes = [math.sqrt(one.squares) for one in (a, b)]
    scale = max(*(size * math.sqrt(ROUNDS) for size in sizes), math.hypot(*a.sketch), math.hypot(*b.sketch))
    return max(share(math.dist(a.sketch, b.sketch), scale), of_numbers(*sizes))


class Gradients:
    """Of one `kind`, for the tensors that both steps have. One that a side lacks is zero there."""

    def __init__(self, a: Mapping[str, Tensor], b: Mapping[str, Tensor], kind: str, least_norm: float = 0) -> None:
        """`least_norm` keeps a gradient that has shrunk in training from making its rounding look large."""
        self._of_each: dict[str, tuple[float, float, int]] = {}
        for name in (name for name in a if kind in a[name].parts or kind in b[name].parts):
            x, y = a[name].parts.get(kind), b[name].parts.get(kind)
            x, y = x or [0.0] * len(y or ()), y or [0.0] * len(x or ())
            self._of_each[name] = math.dist(x, y), max(math.hypot(*x), math.hypot(*y)), a[name].size
        self.norm = max(least_norm, math.hypot(*(norm for _, norm, _ in self._of_each.values())))
        self.error = share(math.hypot(*(distance for distance, _, _ in self._of_each.values())), self.norm)

    def errors(self) -> Iterator[tuple[str, float]]:
        total = sum(size for _, _, size in self._of_each.values())
        for name, (distance, norm, size) in self._of_each.items():
            usual = self.norm * max(math.sqrt(size / total), 1 / math.sqrt(len(self._of_each)))
            yield name, share(distance, max(norm, _SMALL_GRADIENT * usual))

    def is_small(self, name: str) -> bool:
        total = sum(size for _, _, size in self._of_each.values())
        _, norm, size = self._of_each.get(name, (0, 0, 0))
        return bool(size) and norm < 1e-3 * self.norm * math.sqrt(size / total)


def of_weights(a: Tensor, b: Tensor) -> float:
    """Before the step, beyond the rounding of the coarser format."""
    x, y = a.parts["before"], b.parts["before"]
    return max(0.0, share(math.dist(x, y), max(math.hypot(*x), math.hypot(*y))) - 4 * _rounding(a, b))


def update_errors(a: Tensor, b: Tensor) -> list[float]:
    """For each sampled value that either side changes, beyond what the rounding of the weight explains."""
    if "after" not in a.parts or "after" not in b.parts:
        return []
    errors, rounding = [], 2 * _rounding(a, b)
    for x, new_x, y, new_y in zip(
        a.parts["before"], a.parts["after"], b.parts["before"], b.parts["after"], strict=True
    ):
        if size := max(abs(new_x - x), abs(new_y - y)):
            errors.append(share(max(0.0, abs(new_x - x - new_y + y) - rounding * max(abs(x), abs(new_x))), size))
    return errors


def moved_share(tensors: Iterable[Tensor]) -> float | None:
    """Return how many of the sampled values the update has changed, as a share of all."""
    pairs = [pair for one in tensors for pair in zip(one.parts["before"], one.parts.get("after", ()), strict=False)]
    return sum(before != after for before, after in pairs) / len(pairs) if len(pairs) >= _LEAST_SAMPLES else None


def of_samples(a: Sequence[float], b: Sequence[float]) -> float:
    finite = [pair for pair in zip(a, b, strict=False) if repr(pair[0]) != repr(pair[1]) or math.isfinite(pair[0])]
    x, y = ([pair[side] for pair in finite] for side in (0, 1))
    return share(math.dist(x, y), max(math.hypot(*x), math.hypot(*y)))


def usual_error(errors: Sequence[float]) -> float:
    """The median, since Adam turns a gradient that rounds to the other sign into a whole step the other way."""
    return statistics.median_low(errors) if len(errors) >= _LEAST_SAMPLES else 0.0


def _rounding(a: Tensor, b: Tensor) -> float:
    return max(epsilon_of(a.number_format), epsilon_of(b.number_format))

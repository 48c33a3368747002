"""Throughput, from the iteration lines of a DeepSeek-OCR-2 log."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

# The window is the last 100 of the first 150 iterations.
_FIRST, _LAST = 150, 100
_LINE_LIMIT_BYTES = 1 << 16
_NUMBER = rb"\s*([0-9]+(?:\.[0-9]*)?(?:[eE][-+]?[0-9]{1,2})?)"


class Iteration(NamedTuple):
    number: int
    # Both are means since the start. The log calls the second "tokens per sample".
    milliseconds: float
    tokens_per_second: float | None


def summarise(log: str, global_batch_size: int) -> list[str]:
    """No lines where the log has no timed iteration."""
    window = list(islice(_iterations(log), _FIRST))[-_LAST:]
    step_time = round(_mean([iteration.milliseconds for iteration in window]), 1) if window else 0
    if not step_time:
        return []
    # The first three lines keep the original's arithmetic and rounding, so that they compare with old runs.
    samples = round(global_batch_size * 1000 / step_time, 3)
    lines = [f"Elapsed Time Per iteration: {step_time:.1f}", f"Average Samples per Second: {samples:.3f}"]
    if rates := [iteration.tokens_per_second for iteration in window if iteration.tokens_per_second is not None]:
        lines.append(f"Consumed Tokens per Second: {samples * round(_mean(rates), 1):.3f}")
        lines.append(f"True Tokens per Second: {_mean(rates):.3f}")
    return lines + list(_after_warm_up(window[0], window[-1], global_batch_size))


def _after_warm_up(first: Iteration, last: Iteration, global_batch_size: int) -> Iterator[str]:
    """A running mean never loses the slow first steps; the difference of two totals does."""
    steps = last.number - first.number
    elapsed = last.milliseconds * last.number - first.milliseconds * first.number
    if steps <= 0 or elapsed <= 0:
        return
    figures = [f"{elapsed / steps:.2f} ms/iteration", f"{global_batch_size * steps * 1000 / elapsed:.3f} samples/s"]
    if first.tokens_per_second is not None and last.tokens_per_second is not None:
        before = first.tokens_per_second * first.milliseconds * first.number
        figures.append(f"{(last.tokens_per_second * last.milliseconds * last.number - before) / elapsed:.1f} tokens/s")
    yield f"After warm-up (iterations {first.number + 1} to {last.number}): {', '.join(figures)}"


def _iterations(log: str) -> Iterator[Iteration]:
    with open(log, "rb") as file:
        while line := file.readline(_LINE_LIMIT_BYTES):
            if b"elapsed time" in line and (time := re.search(rb"elapsed time per iteration[^:|]*:" + _NUMBER, line)):
                number = re.search(rb"iteration\s*([0-9]{1,12})\s*/", line)
                tokens = re.search(rb"tokens per sample:" + _NUMBER, line)
                yield Iteration(int(number[1]) if number else 0, float(time[1]), float(tokens[1]) if tokens else None)


def _mean(values: list[float]) -> float:
    return sum(values) / len(values)

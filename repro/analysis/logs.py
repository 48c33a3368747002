"""Comparing every number that two logs show, for a trainer that the probe cannot look into."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from repro.launch.roles import words_of
from repro.metrics.logs.formats import LINE_LIMIT_BYTES, NUMBER, STEP_WORD, plain_text
from repro.record.model import Record

MOST_LINES = 200_000
# Dates, times of day, paths, addresses and ids.
_NOT_RESULTS = (
    r"[0-9]{4}[-/][0-9]{2}[-/][0-9]{2}T?|[0-9]+:[0-9]{2}(?::[0-9]{2})?(?:[.,][0-9]+)?|(?<![\w.])(?:/[\w.+-]+){2,}"
    r"|0x[0-9a-f]+|\b[0-9]+(?:\.[0-9]+){2,}\b|\b(?=[0-9a-f]*[a-df])(?=[a-f]*[0-9])[0-9a-f]{6,}\b"
)
_OF_THE_MACHINE = {
    *("time", "times", "timing", "timestamp", "ts", "elapsed", "eta", "took", "duration", "runtime", "dt", "wall"),
    *("second", "seconds", "sec", "secs", "ms", "latency", "cost", "remaining", "in", "after"),
    *("speed", "throughput", "per", "rate", "perf", "mfu", "tflops", "flops", "fps", "ips", "tps", "sps", "wps", "ups"),
    *("mem", "memory", "gb", "mb", "gib", "mib", "util", "utilization"),
}
_UNIT = r" ?(?:[mun]?s|secs?|seconds?|mins?|minutes?|[mh]|[KMGT]i?B|[\w]*/(?:s|sec|it))\b"
# The step if the line names one, the line without its numbers, the number's name, and its place in the line.
_Key = tuple[int | None, str, str, int]


class LoggedDifference(NamedTuple):
    step: int | None
    name: str
    a: str
    b: str


def compare_numbers(a: Record, b: Record, last_step: int | None) -> tuple[int, LoggedDifference | None]:
    """How many were compared, and the first that differs. Ranks print in any order, and a stop cuts a log anywhere."""
    left, right = _numbers(a), _numbers(b)
    count = 0
    for key, values in left.items():
        if key in right and not (last_step is not None and (key[0] or 0) > last_step):
            only_left, only_right = values - right[key], right[key] - values
            if only_left and only_right:
                return count, LoggedDifference(key[0], key[2], next(iter(only_left)), next(iter(only_right)))
            count += min(values.total(), right[key].total())
    return count, None


def _numbers(record: Record) -> dict[_Key, Counter[str]]:
    numbers: dict[_Key, Counter[str]] = {}
    cut = record.log_cut
    if record.has("log.txt"):
        with record.open("log.txt") as log:
            for line in islice(iter(lambda: log.readline(LINE_LIMIT_BYTES), b""), MOST_LINES):
                if cut and log.tell() > cut.offset:
                    break
                # A progress bar is drawn again at times that vary.
                text = plain_text(line).rstrip().rpartition("\r")[2]
                for key, value in () if "%|" in text else _numbers_in(text):
                    numbers.setdefault(key, Counter())[value] += 1
    return numbers


def _numbers_in(line: str) -> Iterator[tuple[_Key, str]]:
    """Only fractions count, since whole numbers are as often ports, ids and sizes."""
    line = re.sub(_NOT_RESULTS, " ", line)
    step = re.search(rf"(?i){STEP_WORD}([0-9]{{1,12}})", line)
    matches = list(re.finditer(rf"(?<![\w.]){NUMBER}", line))
    form, start, name = re.sub(rf"{NUMBER}|\s+", "", line), 0, ""
    for place, match in enumerate(matches):
        label = re.findall(r"[A-Za-z][\w/()@-]*", line[start : match.start()])
        name, start = " ".join(label[-3:]) or name, match.end()
        is_a_result = "learning" in name or not _OF_THE_MACHINE.intersection(words_of(name))
        if name and is_a_result and not match[0].lstrip("+-").isdigit() and not re.match(_UNIT, line[start:]):
            yield (int(step[1]) if step else None, form, name, place), match[0]

"""Comparing the results that two runs logged, such as a loss or an accuracy, in whatever order their lines came."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from repro.analysis.verdict import Coverage, Difference, Part, What
from repro.launch.roles import words_of
from repro.messages import some
from repro.metrics.logs.formats import LINE_LIMIT_BYTES, NUMBER, STEP_WORD, plain_text
from repro.metrics.points import is_evaluation
from repro.metrics.series import Training
from repro.record.model import Record, Run

MOST_LINES = 200_000
# Dates, times of day, paths, addresses and ids.
_NO_NUMBERS = (
    r"[0-9]{4}[-/][0-9]{2}[-/][0-9]{2}T?|[0-9]+:[0-9]{2}(?::[0-9]{2})?(?:[.,][0-9]+)?|(?<![\w.])(?:/[\w.+=-]+){2,}"
    r"|0x[0-9a-f]+|\b[0-9]+(?:\.[0-9]+){2,}\b|\b(?=[0-9a-f]*[a-df])(?=[a-f]*[0-9])[0-9a-f]{6,}\b"
)
# A progress bar is drawn again at times that vary. A line of the other pipe may follow it at once.
_BAR = r"^.*(?:%\||[0-9]it \[)[^\]]*\]?"
_RESULT = re.compile(
    r"loss(es)?|nll|acc[15]?|accuracy|top[15]|f1|auc|auroc|m?ap|m?iou|dice|precision|recall|[wc]er|bleu|rouge\w*|ppl"
    r"|perplexity|bp[bc]|rew|rewards?|returns?|score|error|err|r?mse|mae|psnr|ssim|fid|match|norm|kl|entropy"
)
OF_THE_MACHINE = {
    *("time", "times", "timing", "timestamp", "ts", "elapsed", "eta", "took", "duration", "runtime", "dt", "wall"),
    *("second", "seconds", "sec", "secs", "ms", "latency", "cost", "remaining", "in", "after"),
    *("speed", "throughput", "per", "perf", "mfu", "tflops", "flops", "fps", "ips", "tps", "sps", "wps", "ups"),
    *("mem", "memory", "gb", "mb", "gib", "mib", "util", "utilization"),
}
_UNIT = r" ?(?:[mun]?s|secs?|seconds?|mins?|minutes?|[mh]|[KMGT]i?B|[\w]*/(?:s|sec|it))\b"
_WHOLE_RESULTS = ("reward", "rewards", "return", "score")
# By name, then by the step that the line names.
Logged = dict[str, dict[int | None, list[str]]]


class Results(NamedTuple):
    count: int = 0  # type: ignore[assignment]
    coverage: Coverage = Coverage()
    difference: Difference | None = None
    remarks: Sequence[str] = ()


class Reach(NamedTuple):
    """How two runs lie on each other."""

    # One ended before the other, or began after it.
    is_cut: bool = False
    is_resumed: bool = False
    # How many processes may have printed at once.
    ranks: int = 1


def is_a_result(name: str) -> bool:
    return any(map(_RESULT.fullmatch, words_of(name))) and not OF_THE_MACHINE.intersection(words_of(name))


def compare_results(runs: tuple[Run, Run], trainings: tuple[Training, Training], reach: Reach) -> Results:
    a, b = (_of_a_run(run, training) for run, training in zip(runs, trainings, strict=True))
    if reach.is_resumed:
        a, b = _after_a_resume(a, b, reach.is_cut)
    count, remarks = 0, []
    found: list[Difference] = []
    for name in (name for name in a if name in b):
        compared, difference = _of_one_name(name, a[name], b[name], reach)
        if is_a_result(name):
            count += compared
            found += filter(None, [difference])
        elif difference:
            remarks.append(name)
    if found:
        return Results(count, difference=min(found, key=lambda one: (one.step is None, one.step)))
    notes = (
        [f"the logs differ in {some([f'`{name}`' for name in remarks], 3)}, which is no known result"]
        if remarks
        else []
    )
    alone = (
        [] if reach.is_cut or reach.is_resumed else [name for name in sorted(a.keys() ^ b.keys()) if is_a_result(name)]
    )
    if alone or not count:
        why = f"only one run logs {some(alone, 3)}" if alone else "none that both runs log"
        return Results(count, Coverage.without(why, Part.METRICS), remarks=notes)
    return Results(count, Coverage.of(Part.METRICS), remarks=notes)


def _after_a_resume(a: Logged, b: Logged, is_cut: bool) -> tuple[Logged, Logged]:
    """A mean of the training loss and the best result so far rightly start again, and so may a count of steps."""
    names = [name for name in a if name in b and is_evaluation(name) and "best" not in words_of(name)]
    values = [{name: [one for own in side[name].values() for one in own] for name in names} for side in (a, b)]
    # A resumed run may evaluate as it starts.
    kept = [name for name in names if not is_cut or values[1][name][-1] in values[0][name] or len(values[1][name]) > 1]
    return {name: {None: values[0][name]} for name in kept}, {name: {None: values[1][name][-1:]} for name in kept}


def _of_one_name(
    name: str, a: Mapping[int | None, list[str]], b: Mapping[int | None, list[str]], reach: Reach
) -> tuple[int, Difference | None]:
    """Each side must have a value that the other lacks, since a stop cuts a log anywhere."""
    last = min(max(step or 0 for step in side) for side in (a, b))
    every = [{one for own in side.values() for one in own} if reach.ranks > 1 else set() for side in (a, b)]
    count = 0
    for step in (step for step in a if step in b):
        x, y = a[step], b[step]
        shared = min(len(x), len(y))
        is_an_end = reach.is_cut and not reach.is_resumed and (step is None or step >= last)
        end = max(0, shared - reach.ranks + 1) if is_an_end else None
        only_x = [one for one in Counter(x[:end]) - Counter(y) if not _may_be_garbled(one, every[1])]
        only_y = [one for one in Counter(y[:end]) - Counter(x) if not _may_be_garbled(one, every[0])]
        if only_y and (only_x or (reach.is_resumed and x)):
            return count, Difference(
                What.METRIC, step, names=[name], values=((only_x or x)[-reach.is_resumed], only_y[0])
            )
        count += (Counter(x) & Counter(y)).total()
    return count, None


def _may_be_garbled(value: str, others: set[str]) -> bool:
    """Ranks that print at once mix their words, so that a number is read under another step, or runs into the next."""
    return bool(others) and any(value[:end] in others for end in range(max(3, len(value) - 6), len(value) + 1))


def _of_a_run(run: Run, training: Training) -> Logged:
    """The log of one training of a sweep is not kept apart, so there its stored metrics count."""
    logged: Logged = {}
    for name in training.metrics if run.first.training else training.of_events:
        logged[name] = {step: [repr(value)] for step, value in zip(*training.metrics[name], strict=True)}
    for line in () if run.first.training else (line for node in run.nodes for line in _lines(node)):
        for name, step, value in _numbers_in(line):
            logged.setdefault(name, {}).setdefault(step, []).append(value)
    return logged


def _lines(record: Record) -> Iterator[str]:
    if not record.has("log.txt"):
        return
    cut = record.log_cut
    with record.open("log.txt") as log:
        for line in islice(iter(lambda: log.readline(LINE_LIMIT_BYTES), b""), MOST_LINES):
            if (cut and log.tell() > cut.offset) or (record.was_cut and not line.endswith((b"\n", b"\r"))):
                break
            yield from (re.sub(_BAR, "", part) for part in plain_text(line).split("\r") if not _is_a_bare_bar(part))


def _is_a_bare_bar(text: str) -> bool:
    return bool(re.search(r"━|\[=*>\.*\]|ETA: ", text))


def _numbers_in(line: str) -> Iterator[tuple[str, int | None, str]]:
    """Whole numbers are mostly ports, ids and sizes."""
    if not re.search(r"[0-9]", line):
        return
    line = re.sub(_NO_NUMBERS, " ", line)
    found = re.search(rf"(?i){STEP_WORD}([0-9]{{1,12}})", line)
    step, start = int(found[1]) if found else None, 0
    for match in re.finditer(rf"(?<![\w.@]){NUMBER}", line):
        label = re.split(r"[,;]|\| *(?=[A-Za-z])| - ", line[start : match.start()])[-1]
        name, start = (
            " ".join(re.findall(r"[A-Za-z][\w/@-]*", re.sub(r"np\.float\d+|tensor", "", label))[-2:]),
            match.end(),
        )
        words = words_of(name)
        is_whole = match[0].lstrip("+-").isdigit()
        if is_whole and not (line[start : start + 1] == "%" or (words and words[-1] in _WHOLE_RESULTS)):
            continue
        if name and not OF_THE_MACHINE.intersection(words) and not re.match(_UNIT, line[start:]):
            yield name, step, match[0]

"""The forms in which trainers log their metrics, and what each number of a line means."""

from __future__ import annotations

import re
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from repro.errors import ReproError
from repro.metrics.points import EVALUATION_WORD, is_evaluation

LINE_LIMIT_BYTES = 1 << 18
# The loss of a longer line is looked for only so far from its ends.
_SEARCHED_FOR_A_LOSS = 1 << 13
NUMBER = r"[-+]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?|(?i:nan|inf)(?![a-zA-Z]{3}))"
COUNT = r"[0-9]{1,12}"
# Not the unit of a speed, as in `ms/batch 12.34`.
STEP_WORD = (
    r"(?<![a-z])(?<!s/)(?<!sec/)(?<!time/)(?<!per[_ ])(?:global[_ ])?(?:step|iter|iteration|batch|update)s?"
    r"['\"]?\s*[:=#]?\s*[\[(]?\s*(?![0-9]+\.[0-9]*[1-9])"
)
_LOSS, _STEP, _EPOCH = rf"(?P<loss>{NUMBER})", rf"(?P<step>{COUNT})", r"(?P<epoch>[0-9]{1,9})"
_OF_ALL = rf"{_STEP}/ *(?P<total>{COUNT})"
_VALUE = r"['\"]?\s*[:=]?\s*(?:tensor\(|np\.float[0-9]+\(|['\"])?"
_LOSS_WORD = rf"(?<![a-z_/])(?:train(?:ing)?[_/ ])?loss{_VALUE}"
_IN_A_BAR = rf"(?<![a-z_/])(?:train(?:ing)?[_/ ]|step_)?loss(?:_step)?{_VALUE}{_LOSS}"
_IN_AN_EPOCH = rf"(?:epoch\W{{0,3}}{_EPOCH}.{{0,20}}?)?"
_BAR = rf"[0-9]%\|[^|]*\| *{_OF_ALL} \["


class Priority(IntEnum):
    """A log's curve comes from the first of these that it has."""

    STEPS = 0
    BAR = 1
    # A mean over a part of the training data, or over an epoch.
    MEANS = 2
    # Its count may be of samples, so its steps are numbered by position.
    UNNUMBERED = 3


class Format(NamedTuple):
    name: str
    # With the group `loss`, and any of `step`, `total` (the steps of an epoch), `epoch` and `rank`.
    pattern: str
    priority: Priority = Priority.STEPS
    # It is not one trainer's own, so a line about validation may have it too.
    is_general: bool = False
    # Its `step` is an epoch.
    counts_epochs: bool = False


# The first that fits a line counts.
FORMATS = (
    Format("icefall", rf"(?:\((?P<rank>[0-9]+)/[0-9]+\) )?Epoch {_EPOCH}, batch {_STEP}, .{{0,40}}?loss\[loss={_LOSS}"),
    Format("verl", rf"step:{_STEP} - .*?(?:train/loss|actor/pg_loss){_VALUE}{_LOSS}"),
    Format("Megatron", rf"iteration +{_STEP}/ *[0-9]+ \|.*?(?<= )(?:lm )?loss: *{_LOSS}"),
    Format("PGLBox", rf"Batch:{_STEP}\s+Loss:{_LOSS}"),
    Format("transformers", rf"\{{'loss': '?{_LOSS}(?:.*?'(?:global_step/max_steps|iteration)': '{_STEP})?"),
    Format("mmengine", rf"(?:Epoch\(train\) +\[{_EPOCH}\]|Iter\(train\) +)\[ *{_OF_ALL}\].*? loss: {_LOSS}"),
    Format("fairseq", rf"\"epoch\": [0-9]+, .*?\"loss\": \"{_LOSS}\".*?\"num_updates\": \"{_STEP}"),
    Format("fairseq", rf"epoch [0-9]+: +[0-9]+ / [0-9]+ loss={_LOSS}.*? num_updates={_STEP}"),
    Format("ESPnet", rf"{_EPOCH}epoch:train:[0-9]+-{_STEP}batch:.*? loss={_LOSS}"),
    Format("nanoGPT's estimates", rf"step {_STEP}: train loss {_LOSS}, val loss", Priority.MEANS),
    Format("tqdm", rf"(?i){_IN_AN_EPOCH}[0-9]*{_BAR}.*?{_IN_A_BAR}", Priority.BAR, True),
    Format("tqdm", rf"(?i){_IN_AN_EPOCH}{_IN_A_BAR}.*?{_BAR}", Priority.BAR, True),
    Format("tqdm", rf"(?i){_IN_AN_EPOCH}(?<![0-9]){_STEP}it \[.*?{_IN_A_BAR}", Priority.BAR, True),
    Format("Keras", rf"{_OF_ALL} [\[━][^:]*(?:ETA: [^ ]+ [^:]*)?- (?:\w+: \S+ - )*loss: {_LOSS}", Priority.BAR),
    Format("plain", rf"(?i){_IN_AN_EPOCH}{STEP_WORD}(?:{_STEP}).{{0,200}}?{_LOSS_WORD}{_LOSS}", is_general=True),
    Format("plain, loss first", rf"(?i){_LOSS_WORD}{_LOSS}.{{0,200}}?{STEP_WORD}{_STEP}", is_general=True),
    Format(
        "by epoch",
        rf"(?i)(?<![a-z])epoch\W{{0,3}}{_STEP}.{{0,60}}?{_LOSS_WORD}{_LOSS}",
        Priority.MEANS,
        is_general=True,
        counts_epochs=True,
    ),
    Format("timm", rf"Train: {_EPOCH} \[ *{_OF_ALL} .{{0,20}}?Loss: +{_LOSS}"),
    Format(
        "unnumbered", rf"(?i)epoch.{{0,12}}\[ *[0-9]+/[0-9]+.{{0,300}}?{_LOSS_WORD}{_LOSS}", Priority.UNNUMBERED, True
    ),
)
# The names of a point's other figures, each with its unit.
_FIGURES = {
    "lr": ((r"lr\(1e-3\):", 1e-3), (r"(?:learning[ _]rate|\blr)['\"]?[:=]? *['\"]?", 1)),
    "grad_norm": ((r"grad[ _]norm['\"]?[:=]? *['\"]?", 1),),
    "seconds": ((r"time\(s\):|timing_s/step:|Speed ", 1), (r"elapsed time per iteration[^:|]{0,9}: *", 1e-3)),
}
_RESULT = (
    r"(?i)(?:^|[_/])(?:loss|nll|acc|accuracy|top_?[15]|acc@?[15]|f1|auc|auroc|m?ap|m?iou|precision|recall|[wc]er|bleu"
    r"|rouge\w*|ppl|perplexity|reward|score|error|err|r?mse|mae|psnr|ssim|fid|exact_match)(?:_value|_epoch|/mean)?$"
)
_A_LOSS, _OF_A_LOSS = r"(?i)(?<![a-z])loss|loss$", r"(?i)weight|scale|coef|lambda|factor|ratio|alpha|beta|thresh"
_COUNTS = r"(?i)(?:^|[_/])(?:steps?|iter|iteration|batch|updates?|epochs?|rank|pid|eta|v_num|info|warning|debug|line)$"
_NOT_A_NAME = r"(?i)\.(?:py|cc|cpp)$|^(?:over|of|in|at|on|after|for|to|took)$"
# As in loguru's `__main__:train:85`.
_LOGGER_PLACE = r"\| [A-Za-z_][\w.]*:[\w<>]+:[0-9]+ - "
_NAME = r"[A-Za-z][\w/@.-]*(?:\([^() ]{1,8}\))?"
_PAIR = re.compile(
    rf"(?<![\w.])(?P<name>{_NAME}(?: (?:{_NAME}|\(\w{{1,4}}\))){{0,4}}?)"
    rf"(?:['\"]?(?P<sign> ?[:=]) *(?:tensor\(|np\.float[0-9]+\(|['\"])?| +)"
    rf"(?!INFO|[Ii]nfo)(?P<value>{NUMBER})(?![0-9]|[:/.-][0-9]|,[0-9]{{3}})"
)
_MAY_HOLD_A_METRIC = re.compile(
    r"(?i)loss|step|iter|epoch|val|test|dev|acc|top|f1|auc|map|iou|precision|recall|[wc]er|bleu|rouge|ppl|perplexity"
    r"|reward|score|err|mse|mae|psnr|ssim|fid|exact_match"
)
# Unlike `eval_steps=500` and `batch=8` in a list of settings.
_OWN_STEP = rf"(?i)(?<![\w-])(?:global[_ ])?(?:step|iter|iteration)['\"]?\s*[:=#]?\s*[\[(]?\s*{_STEP}(?![0-9.%])"
_BEFORE_A_MATCH = 24
Span = tuple[int, int]


class LossPlaces(NamedTuple):
    format: Format
    # Where the line has each of the format's groups, and each figure; and the figures' units.
    spans: dict[str, Span]
    units: dict[str, float]


class Meaning(NamedTuple):
    """Of a line's numbers."""

    # Ranks that print at once may share a line.
    losses: list[LossPlaces]
    metrics: dict[str, Span]
    step: Span | None = None
    is_a_bar: bool = False


def meaning_of(line: str) -> Meaning:
    if row := re.fullmatch(rf"\| +([A-Za-z][\w/]*) +\| +({NUMBER}) +\|", line):
        return Meaning([], {"logged_loss" if row[1] == "loss" else row[1]: row.span(2)})
    if not (_MAY_HOLD_A_METRIC.search(line) or "%|" in line):
        return Meaning([], {})
    losses = list(_losses(line)) if "loss" in line.lower() else []
    step, is_a_bar = re.search(_OWN_STEP, line), "%|" in line
    taken = {span for one in losses for name, span in one.spans.items() if name not in _FIGURES}
    place = re.search(_LOGGER_PLACE, line)
    pairs = [pair for pair in _PAIR.finditer(line, place.end() if place else 0) if pair.span("value") not in taken]
    is_of_training = losses or any(re.search(r"(?i)loss.train|train.loss", pair["name"]) for pair in pairs)
    prefix = "" if is_of_training else _evaluation_prefix(line, pairs)
    metrics: dict[str, Span] = {}
    # As a GAN's line, which has two losses and no one loss.
    has_a_loss = bool(losses) or any(_is_a_named_loss(pair) for pair in pairs)
    for pair in pairs:
        name = re.sub(r"_value$", "", re.sub(r"\s+", "_", pair["name"]))
        is_whole = pair["value"].lstrip("+-").isdigit()
        is_stated = bool(pair["sign"]) or not is_whole
        is_result = re.search(_RESULT, name) and (is_stated and (not is_whole or step or losses))
        is_beside_one = is_stated and (has_a_loss or ((step or is_a_bar) and pair["sign"] and not is_whole))
        if (is_result or is_beside_one) and not re.search(_COUNTS, name) and not re.search(_NOT_A_NAME, name):
            metrics.setdefault(name if is_evaluation(name) else prefix + name.lower(), pair.span("value"))
    metrics.pop("loss", None)
    return Meaning(losses, metrics, step.span("step") if step and not is_a_bar else None, is_a_bar)


def _is_a_named_loss(pair: re.Match[str]) -> bool:
    """A list of settings may have a loss's weight."""
    is_a_fraction = not pair["value"].lstrip("+-").isdigit()
    return is_a_fraction and bool(re.search(_A_LOSS, pair["name"])) and not re.search(_OF_A_LOSS, pair["name"])


def _losses(line: str) -> Iterator[LossPlaces]:
    for row in FORMATS:
        matches = _matches(re.compile(row.pattern), line)
        for match in matches:
            start = 0 if row.priority is Priority.BAR else max(0, match.start() - _BEFORE_A_MATCH)
            if not (row.is_general and _is_about_evaluation(line[start : match.end("loss")])):
                spans = {name: match.span(name) for name, text in match.groupdict().items() if text}
                figures = dict(figures_in(line))
                units = {name: unit for name, (_, unit) in figures.items() if unit != 1}
                yield LossPlaces(row, {**{name: span for name, (span, _) in figures.items()}, **spans}, units)
        if matches:
            return


def _matches(pattern: re.Pattern[str], line: str) -> list[re.Match[str]]:
    if len(line) <= 2 * _SEARCHED_FOR_A_LOSS:
        return list(pattern.finditer(line))
    end = max(line.rfind(" ", 0, _SEARCHED_FOR_A_LOSS), 0)
    return list(pattern.finditer(line, 0, end)) or list(pattern.finditer(line, len(line) - _SEARCHED_FOR_A_LOSS))


def _is_about_evaluation(text: str) -> bool:
    """Not because of a file's name, nor of another metric that stands before the loss."""
    return is_evaluation(re.sub(r"\S*\.py\b|\S*/\S*/\S*|[\w/]+ ?[:=] ?[-0-9.e]*\.[-0-9e]+,? (?=.*loss)", "", text))


def _evaluation_prefix(line: str, pairs: list[re.Match[str]]) -> str:
    """For a word such as "validation" that stands alone, and so is about all of the line's metrics."""
    for pair in reversed(pairs):
        if re.search(_RESULT, re.sub(r"\s+", "_", pair["name"])) and is_evaluation(pair["name"]):
            line = line[: pair.start()] + line[pair.end() :]
    word = re.search(EVALUATION_WORD, re.sub(r"\S*\.py\b|\S*/\S*/\S*", "", line))
    return (
        ""
        if not word
        else next(f"{short}/" for short in ("val", "eval", "test", "dev") if word[0].lower().startswith(short))
    )


def figures_in(line: str) -> Iterator[tuple[str, tuple[Span, float]]]:
    for name, spellings in _FIGURES.items():
        matches = ((re.search(rf"(?:{start})({NUMBER})", line), unit) for start, unit in spellings)
        yield from [(name, (match.span(1), unit)) for match, unit in matches if match][:1]


def plain_text(line: bytes) -> str:
    """Without colours and other orders to a terminal."""
    return re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", line.decode(errors="replace"))


def own_pattern(pattern: str) -> re.Pattern[str]:
    try:
        compiled = re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise ReproError(f"--pattern is not a regular expression: {error}", 2) from None
    if not compiled.groups:
        raise ReproError(r"--pattern needs a group for the loss, as in 'it=(?P<step>\d+) L=(?P<loss>\S+)'", 2)
    return compiled


def meaning_by(pattern: re.Pattern[str], line: str) -> Meaning:
    """By the user's own pattern: groups named step and loss; or two in that order; or one, for the loss."""
    losses, figures = [], dict(figures_in(line)) if pattern.search(line) else {}
    for match in pattern.finditer(line):
        groups: dict[str, str | int] = {
            name: name for name in ("loss", "step", "epoch", "rank") if name in pattern.groupindex
        }
        groups = groups if "loss" in groups else {"loss": pattern.groups, **({"step": 1} if pattern.groups > 1 else {})}
        fits = {
            name: re.fullmatch(NUMBER if name == "loss" else COUNT, match[group] or "")
            for name, group in groups.items()
        }
        if fits["loss"] and (fits.get("step") or "step" not in groups or match[groups["step"]] is None):
            spans = {name: span for name, (span, _) in figures.items()}
            spans |= {name: match.span(group) for name, group in groups.items() if fits[name]}
            units = {name: unit for name, (_, unit) in figures.items() if unit != 1}
            losses.append(LossPlaces(Format("--pattern", ""), spans, units))
    return Meaning(losses, {})

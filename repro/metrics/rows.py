"""Runs as the rows of a table: one for each training, with the settings that differ, ranked by a metric."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from repro.errors import ReproError
from repro.messages import some
from repro.record.model import Run
from repro.record.sweeps import row_of, training_in

_HIGHER_IS_BETTER = (
    r"acc|top ?[0-9]|f1|auc|auroc|\bm?a[pr][0-9@]*\b|iou|precision|recall|bleu|rouge|reward|score|psnr|ssim|match|dice"
    r"|ndcg|\bmrr|\br2\b|\breturns?\b|\bwin|success|\bhits?\b|\bpass\b|\bem\b|\bmcc\b|pearson|spearman|per sec"
    r"|throughput|\bmfu\b"
)
# It wins, as in `fid_score` and `dice_loss`.
_LOWER_IS_BETTER = (
    r"loss|err|perplexity|distance|latency|brier"
    r"|\b(nll|ppl|[wcde]er|fid|kid|r?mse|mae|mape|lpips|bp[bcd]|ece|runtime)\b"
)
MOST_IN_A_SUMMARY = 40


class Row(NamedTuple):
    run: Run
    # Its number in a sweep, else 0.
    number: int
    summary: Mapping[str, Any]

    @property
    def own_run(self) -> Run:
        return training_in(self.run, self.number) if self.number else self.run

    @property
    def metrics(self) -> dict[str, Any]:
        """The last value of each. The loss is as it was printed."""
        return {"loss": self.summary["last_loss"], **(self.summary["last_metrics"] or {})}

    def all_metrics(self) -> dict[str, Any]:
        """A summary holds only the first few dozen."""
        metrics = self.metrics
        if len(metrics) <= MOST_IN_A_SUMMARY:
            return metrics
        from repro.metrics.extraction import training_of

        stored = training_of(self.own_run).metrics
        return metrics | {name: stored[name].values[-1] for name in stored if name not in metrics}

    def metric(self, name: str) -> Any:
        metrics = self.metrics if find_metric(name, self.metrics) else self.all_metrics()
        return metrics.get(find_metric(name, metrics) or "")

    def settings(self) -> dict[str, str]:
        from repro.record.run_settings import settings_of

        try:
            return settings_of(self.own_run.first)
        except (ReproError, OSError):
            # A damaged record is still listed.
            return {}


def rows_of(run: Run, summary: Mapping[str, Any]) -> Iterator[Row]:
    numbers = range(1, len(summary["trainings"] or ()) + 1)
    yield from [Row(run, number, row_of(summary, number)) for number in numbers] or [Row(run, 0, summary)]


def plain_name(metric: str) -> str:
    """`eval/loss` is `eval_loss`, and `train/loss` is `loss`."""
    return re.sub(r"^train(ing)?_", "", re.sub(r"[\s/_-]+", "_", metric.strip().lower()))


def find_metric(name: str, names: Iterable[str]) -> str | None:
    return next((own for own in names if own == name), None) or next(
        (own for own in names if plain_name(own) == plain_name(name)), None
    )


def is_higher_better(metric: str) -> bool | None:
    """Return None where its name does not tell."""
    words = plain_name(metric).replace("_", " ")
    if re.search(_LOWER_IS_BETTER, words):
        return False
    return True if re.search(_HIGHER_IS_BETTER, words) else None


def ranked(rows: Sequence[Row], metric: str, highest_first: bool) -> list[Row]:
    """Those without a finite value come last."""
    values = [math.nan if (value := row.metric(metric)) is None else float(value) for row in rows]
    names = list(dict.fromkeys(name for row in rows for name, value in row.metrics.items() if value is not None))
    if rows and all(map(math.isnan, values)) and not find_metric(metric, names):
        raise ReproError(
            f"no run has the metric {metric!r}; " + (f"they have {some(names, 20)}" if names else "none has any"), 2
        )
    keys = [(0, -value if highest_first else value) if math.isfinite(value) else (1, 0) for value in values]
    return [rows[index] for index in sorted(range(len(rows)), key=keys.__getitem__)]

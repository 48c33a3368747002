"""Holding a list of losses to a golden curve."""

from repro.analysis.curves import compare_curves
from repro.analysis.golden import Curve, compare_with_golden
from repro.analysis.wording import message_of
from repro.metrics.points import Point


def points(losses):
    return [Point(step, repr(loss)) for step, loss in enumerate(losses, 1)]


def assert_close(losses, expected, tolerance):
    comparison = compare_curves(points(expected), points(losses), tolerance)
    assert comparison.agrees, message_of(comparison)


def assert_matches(stack, losses, golden):
    comparison = compare_with_golden(Curve(stack, points(losses)), golden)
    assert comparison.agrees, message_of(comparison)

import json
from contextlib import suppress
from copy import deepcopy

import pytest

from repro.check.nodes import check_nodes
from repro.cluster.node_report import node_from, report_of
from repro.cluster.signed import BadMessage
from repro.launch.job import job_of
from repro.plan import EnvChange, Launch

WRONG = [None, True, -1, 1.5, "", "x", "\0", "\ud800", [], [1], [[]], ["x"], {}, {"a": 1}, {"a": {}}]


@pytest.fixture
def report(project):
    project.write("a.yaml", "lr: 1")
    argv = ("torchrun", "--nnodes=2", "--node_rank=0", "t.py", "--config", "a.yaml")
    launch = Launch(argv, str(project.path), (EnvChange("set", "A", "1"),))
    made = report_of(launch, job_of(launch, {}), set(), project.path)
    return json.loads(json.dumps({**made, "code": "abc", "packages": {"torch": "2"}}))


def paths_in(value):
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, inner in items:
        yield (key,)
        yield from ((key, *path) for path in paths_in(inner))


def changed(report, path, value):
    copy = inner = deepcopy(report)
    for key in path[:-1]:
        inner = inner[key]
    inner[path[-1]] = value
    return copy


@pytest.mark.parametrize(
    ("path", "value"),
    [
        (("code",), ["a"]),
        (("packages",), ["torch"]),
        (("packages", "torch"), 2),
        (("plan",), None),
        (("plan", "steps"), []),
        (("plan", "workdir"), 1),
        (("plan", "steps", 0, "argv"), [1]),
        (("plan", "steps", 0, "env_changes", 0, "name"), 1),
    ],
)
def test_a_report_of_the_wrong_shape_is_refused(report, path, value):
    with pytest.raises(BadMessage):
        node_from("b", changed(report, path, value))


def test_whatever_is_in_a_field_the_report_is_refused_or_can_be_compared(report):
    real = node_from("a", report)
    assert real.plan.launches[0].configs
    for wrong in [*WRONG, *(changed(report, path, value) for path in paths_in(report) for value in WRONG)]:
        with suppress(BadMessage):
            list(check_nodes([real, node_from("b", wrong)]))

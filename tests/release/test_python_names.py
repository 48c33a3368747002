"""A program that calls the released names keeps working."""

import dataclasses
import inspect
import pkgutil
import re
from inspect import Parameter
from pathlib import Path

import pytest

import repro.api
import repro.plan
from repro.api import Context, Flags, Overrides, ReproError, Script
from tests.release.released import entries

RELEASED = {line.partition("(")[0]: line[line.find("(") :] if "(" in line else None for line in entries("python.txt")}
WITH_FIELDS = r"repro\.plan\.[A-Z]|.*\.(Options|Context)$"
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
NAMED = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
STARRED = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def signature(text):
    """Of `(a, b=)`, where `=` marks an optional parameter."""
    return inspect.signature(eval(f"lambda {text[1:-1].replace('=', '=None')}: None"))


def breaks(released, present):
    """The ways in which a call that `released` took may fail, or mean something else, with `present`."""
    old, new = list(released.parameters.values()), list(present.parameters.values())
    old_places, new_places = ([one for one in side if one.kind in POSITIONAL] for side in (old, new))
    kept = set()
    for place, was in enumerate(old):
        if was.kind in STARRED:
            candidates = [one for one in new if one.kind == was.kind]
        else:
            candidates = new_places[place : place + 1] if was.kind in POSITIONAL else new
        if was.kind in NAMED:
            candidates = [one for one in candidates if one.name == was.name and one.kind in NAMED]
        if not candidates:
            yield f"{was.name} is gone, renamed or moved"
            continue
        kept.add(candidates[0].name)
        if was.default is not Parameter.empty and candidates[0].default is Parameter.empty:
            yield f"{was.name} is required now"
        if was.kind == Parameter.VAR_POSITIONAL and len(new_places) > len(old_places):
            yield f"a new parameter takes the first of *{was.name}"
    for one in new:
        if one.name not in kept and one.kind not in STARRED and one.default is Parameter.empty:
            yield f"{one.name} is new and required"


@pytest.fixture
def script(tmp_path):
    return Script("train", Context(workdir=tmp_path, environ={}))


@pytest.fixture
def find(request, script):
    """A member is looked up on an instance, as its users do."""
    instances = {"script": script, "flags": Flags({}), "overrides": Overrides({}), "plan": script.build()}

    def find(name):
        owner, _, member = name.partition(".")
        if owner == "fixture":
            return request.getfixturevalue(member)
        return getattr(instances[owner], member) if owner in instances else pkgutil.resolve_name(name)

    return find


@pytest.mark.parametrize("name", RELEASED)
def test_a_name_takes_the_released_calls(find, name):
    found = find(name)
    if RELEASED[name]:
        assert list(breaks(signature(RELEASED[name]), inspect.signature(found))) == []


@pytest.mark.parametrize("name", [name for name in RELEASED if RELEASED[name] and re.match(WITH_FIELDS, name)])
def test_the_parameters_of_a_class_are_still_its_fields(name):
    found = pkgutil.resolve_name(name)
    fields = [field.name for field in dataclasses.fields(found)] if dataclasses.is_dataclass(found) else found._fields
    assert set(signature(RELEASED[name]).parameters) <= set(fields)


@pytest.mark.parametrize("module", [repro.api, repro.plan], ids=lambda module: module.__name__)
def test_a_star_import_gives_the_released_names(module):
    names = {name.rpartition(".")[2] for name in RELEASED if name.rpartition(".")[0] == module.__name__}
    assert names
    assert names <= set(module.__all__)


@pytest.mark.parametrize("name", ["repro.errors.ReproError", "repro.recipes.kit.context.Context", "repro.plan.Plan"])
def test_a_class_is_the_same_under_both_its_names(name):
    assert pkgutil.resolve_name(name) is getattr(repro.api, name.rpartition(".")[2])


def test_a_launch_takes_the_keywords_that_its_signature_does_not_name(script, tmp_path):
    script.launch(["python", "train.py", *Flags({"--lr": 1}), *Overrides({"a": 2})], error_log="e", output="o")
    script.launch_line("python train.py", log="log", appends=True)
    first, second = script.build().launches
    assert first.argv == ("python", "train.py", "--lr", "1", "a=2")
    assert (Path(first.error_log), Path(first.output), second.appends) == (tmp_path / "e", tmp_path / "o", True)


def test_an_error_carries_its_message_and_status():
    error = ReproError("no data", 3)
    assert (str(error), error.status) == ("no data", 3)


@pytest.mark.parametrize(
    ("released", "present", "is_broken"),
    [
        ("(a, b=)", "(a, b=, c=, *, d=)", False),
        ("(a, /, *, b)", "(renamed, b=)", False),
        ("(a, b=)", "(a)", True),
        ("(a, b=)", "(a, c=)", True),
        ("(a=, b=)", "(b=, a=)", True),
        ("(a, b=)", "(a, c=, b=)", True),
        ("(a, b=)", "(a, b)", True),
        ("(a, b=)", "(a, *, b=)", True),
        ("(a)", "(a, /)", True),
        ("(a)", "(a, *, b)", True),
        ("(*a)", "(b=, *a)", True),
        ("(a, **b)", "(a)", True),
    ],
)
def test_only_an_addition_counts_as_compatible(released, present, is_broken):
    assert any(breaks(signature(released), signature(present))) == is_broken

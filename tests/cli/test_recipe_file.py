"""A recipe file and its shim, in every command."""

import json
import os
import sys

import pytest

from repro.recipes.shim import Shim
from tests.support.project import assert_refused, commands, launches, succeeded

pytestmark = pytest.mark.usefixtures("sandbox")
RECIPE = """
from dataclasses import dataclass

import common
from repro.api import Script, option, run_recipe

@dataclass(frozen=True)
class Options:
    size: str = option("huge", "The model", smoke="tiny")

def plan(options, context):
    script = Script("train.sh", context)
    script.export(DAY=script.date("%s"))
    script.launch(["python", "train.py", "--size", options.size, "--lr", common.LR])
    return script.build()
"""
MAIN = '\nif __name__ == "__main__":\n    run_recipe(__file__)\n'
TRAINER = """
import sys, time
print("got", *sys.argv[1:], flush=True)
for step in range(1, 8):
    print(f"step {step} loss {1 / step}", flush=True)
if "tiny" in sys.argv:
    time.sleep(30)
    print("trained in full")
"""
CALLERS = ["recipes/go.sh --size big", "python recipes/go.py --size big", "repro run --name x recipes/go.py --size big"]


@pytest.fixture(autouse=True)
def recipe(project):
    project.env["PATH"] = f"{os.path.dirname(sys.executable)}:{project.env['PATH']}"
    project.write("recipes/go.py", RECIPE + MAIN)
    project.write("recipes/common.py", 'LR = "0.5"')
    project.write("recipes/go.sh", Shim("go.py", passes_all=False).text()).chmod(0o755)
    project.write("train.py", TRAINER)


def test_python_runs_it_with_the_modules_beside_it(project):
    assert "got --size big --lr 0.5" in succeeded(project.run("python", "recipes/go.py", "--size", "big")).stdout
    assert_refused(project.run("python", "recipes/go.py", "--sise", "big"), "did you mean --size")


def test_one_with_no_main_block_runs_too_unless_it_has_a_use_of_its_own(project):
    project.write("recipes/go.py", RECIPE)
    assert "got --size huge" in succeeded(project.run("python", "recipes/go.py")).stdout
    project.write("recipes/go.py", RECIPE + "print(Options().size)")
    assert succeeded(project.run("python", "recipes/go.py")).stdout == "huge\n"


def test_two_recipes_each_import_their_own_neighbour(project):
    project.write("other/go.py", RECIPE)
    project.write("other/common.py", 'LR = "0.25"')
    assert_refused(project.repro("diff", "recipes/go.sh", "other/go.py"), "0.5", "0.25")


@pytest.mark.parametrize("words", ["--smoke recipes/go.py", "recipes/go.py --smoke", "recipes/go.sh --smoke"])
def test_smoke_has_one_meaning(project, words):
    done = succeeded(project.repro("run", *words.split()))
    assert "got --size tiny" in done.stderr and "smoke run passed: 5 steps" in done.stdout
    assert "trained in full" not in done.stderr
    assert "--size tiny" in succeeded(project.repro("run", "--dry-run", *words.split())).stdout


def test_smoke_never_trains_in_full_under_verify(project):
    done = succeeded(project.repro("verify", "recipes/go.py", "--smoke"))
    assert "identical over 5 steps" in done.stdout and "trained in full" not in done.stderr


@pytest.mark.parametrize("target", ["recipes/go.py", "recipes/go.sh", "python recipes/go.py", "bash recipes/go.sh"])
def test_it_is_traced_and_resized(project, target):
    traced = succeeded(project.repro("trace", "--format", "json", *target.split(), "--size", "big"))
    assert commands(json.loads(traced.stdout)) == ["python train.py --size big --lr 0.5"]
    resized = succeeded(project.repro("run", "--set", "lr=2", *target.split(), "--format", "json"))
    assert commands(json.loads(resized.stdout)) == ["python train.py --size huge --lr 2"]


def test_the_shim_is_checked_verified_and_submitted(project):
    succeeded(project.repro("check", "--static", "recipes/go.sh"))
    succeeded(project.repro("verify", "recipes/go.sh"))
    assert_refused(project.repro("submit", "slurm", "--dry-run", "recipes/go.sh", "--sise", "1"), "--size")


@pytest.mark.parametrize("line", CALLERS)
def test_the_launches_of_a_called_recipe_are_the_callers(project, line):
    (launch,) = launches(project.trace(f"export A=1\n{line}"))
    assert launch["argv"][-3:] == ["big", "--lr", "0.5"] and "REPRO_" not in json.dumps(launch["env"])
    done = succeeded(project.repro("run", "--smoke", "--set", "lr=2", "train.sh"))
    assert "got --size big --lr 2" in done.stderr


def test_a_real_run_of_a_caller_has_the_recipes_status_and_keeps_the_earlier_log(project):
    project.write("recipes/go.py", RECIPE.replace("common.LR])", 'common.LR], log="train.log")'))
    project.write("train.py", "print('new'); raise SystemExit(3)")
    project.write("train.log", "old")
    project.write("outer.sh", CALLERS[0])
    assert_refused(project.repro("run", "outer.sh"), "new", status=3)
    assert (project.path / "train.log.1").read_text() == "old"


def test_the_goldens_of_a_shim_and_of_its_caller_hold(project):
    project.write("outer.sh", CALLERS[0])
    project.write("pyproject.toml", '[tool.repro]\nscripts = ["outer.sh", "recipes/go.sh"]\n')
    pytest_ = [sys.executable, "-m", "pytest", "-q"]
    succeeded(project.run(*pytest_, "--repro-update"))
    assert "2 passed" in succeeded(project.run(*pytest_)).stdout
    project.write("recipes/common.py", 'LR = "0.75"')
    assert "2 failed" in project.run(*pytest_).stdout

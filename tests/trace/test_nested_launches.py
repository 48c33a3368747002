"""Launches behind sh, xargs, find and wrappers of the user's own, in a trace and in a real run."""

import json
import os
import re
import sys

import pytest

from tests.support.project import commands, succeeded
from tests.support.runs import stored

WAYS = [
    "sh inner.sh",
    "/bin/sh -e inner.sh",
    "sh -c 'P t.py'",
    "sh < inner.sh",
    "./wrapper t.py",
    "./by-env t.py",
    "PATH=$PWD:$PATH; wrapper t.py",
    "timeout 60 sh inner.sh",
    "nohup env A=1 ./wrapper t.py",
    "env -i bash inner.sh",
    "env -i sh inner.sh",
    "sh -c 'sh inner.sh' | cat",
    "echo t.py | xargs P",
    "echo t.py | xargs -n 1 -P2 -- env A=1 P",
    "echo t.py | xargs -I n P n",
    "echo t.py | xargs -rI{} sh -c 'P {}'",
    "echo t.py | timeout 60 xargs --max-args 1 ./wrapper",
    "find t.py -exec P {} ';'",
]


@pytest.fixture
def nested(project):
    project.write("t.py", "open('ran', 'a').write('.')")
    project.write("inner.sh", f"{sys.executable} t.py\n")
    project.write("wrapper", f'#!/bin/sh -e\nexec {sys.executable} "$@"\n').chmod(0o755)
    project.write("by-env", f'#!/usr/bin/env sh\n{sys.executable} "$@"\n').chmod(0o755)
    project.write("train.sh", re.sub(r"(?<![\w-])P(?!\w)", sys.executable, "\n".join(WAYS)))
    return project


def test_a_trace_sees_each(nested, sandbox):
    plan = json.loads(succeeded(nested.repro("trace", "--format", "json", "train.sh")).stdout)
    assert commands(plan) == [f"{sys.executable} t.py"] * len(WAYS)
    assert not (nested.path / "ran").exists()


def test_a_run_sees_each_and_starts_it_once(nested):
    succeeded(nested.repro("run", "train.sh"))
    assert commands(json.loads(stored(nested, "plan.json").read_text())) == [f"{sys.executable} t.py"] * len(WAYS)
    assert (nested.path / "ran").read_text() == "." * len(WAYS)


def test_a_failure_behind_sh_is_the_runs_and_has_its_line(project):
    project.write("t.py", "raise SystemExit(7)")
    project.write("inner.sh", f"true\n{sys.executable} t.py | cat\n"), project.write("train.sh", "sh inner.sh")
    done = project.repro("run", "train.sh")
    assert done.returncode == 7 and "inner.sh:2" in done.stderr


@pytest.mark.parametrize(
    "script",
    [
        r"""sh -c 'echo "a\tb" {1,2}; source /dev/null 2>/dev/null; echo $?; exit 3'; echo $?""",
        "printf 'echo one\\nx=(1 2)\\necho two\\n' > b.sh; sh b.sh 2>/dev/null; echo $?",
        "sh absent.sh 2>/dev/null || echo failed",
        "printf 'a b\\0c\\0' | xargs -0 -n1 sh -c 'echo \"[$1]\"' _",
        "echo a | xargs; echo a | xargs -I % echo %%; echo a | xargs no-such-program 2>/dev/null; echo $?",
        "echo a | xargs sh -c 'exit 255' 2>/dev/null; echo $?",
        "find train.sh -exec sh -c 'echo $0' {} + ; env -i printenv",
    ],
)
def test_they_do_what_they_do_without_us(project, script):
    project.write("train.sh", script)
    assert project.repro("run", "train.sh").stdout == succeeded(project.run("bash", "train.sh")).stdout


def test_a_console_script_in_a_long_path_is_not_taken_for_a_wrapper(project):
    text = f"#!/bin/sh\n'''exec' {sys.executable} \"$0\" \"$@\"\n' '''\nraise SystemExit(1)\n"
    project.write("tool", text).chmod(0o755), project.write("train.sh", "./tool || true")
    succeeded(project.repro("run", "train.sh"))


def test_a_shell_wrapper_on_path_as_the_target(nested):
    os.rename(nested.path / "wrapper", nested.bin / "wrapper")
    succeeded(nested.repro("run", "wrapper", "t.py"))
    assert commands(json.loads(stored(nested, "plan.json").read_text())) == [f"{sys.executable} t.py"]

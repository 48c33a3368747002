import shlex
import sys

import pytest

from tests.support.project import RETOOL, assert_refused, succeeded
from tests.support.tools import need_program

AWKWARD = [
    "a b",
    "it's",
    '"q"',
    "$(touch ran)",
    "`touch ran`",
    "back\\slash\\",
    "*",
    "~",
    "=ls",
    "a:=ls",
    "{a,b}",
    "!x",
    "l1\nl2",
    "é",
    "",
    "%self",
]
shells = pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])


def through_shell(project, shell, *args, env=None):
    """The shell itself asks for the commands, so it is the one that must be detected."""
    project.program("ask", f"import os; os.execv({sys.executable!r}, {[sys.executable, '-m', 'repro', *args]!r})")
    line = "ask | source" if shell == "fish" else 'eval "$(ask)"'
    return succeeded(
        project.run(
            need_program(shell), "-c", f"{line}; true", env={"SHELL": "/bin/tcsh", **(env or {})}, cwd=project.home
        )
    )


@shells
def test_values_stay_text(project, shell):
    project.checkout("retool-sft")
    variables = {f"V{index}": value for index, value in enumerate(AWKWARD)}
    args = [
        "--workdir",
        str(project.path),
        *(f"--env={name}={value}" for name, value in variables.items()),
        "--",
        *AWKWARD,
    ]
    through_shell(project, shell, *RETOOL, "--format", "shell", *args)
    call = project.recorded_call()
    assert call["argv"] == project.launch(*RETOOL, *args)["argv"][1:]
    assert variables.items() <= call["env"].items()
    assert call["cwd"] == str(project.path)
    assert not list(project.home.rglob("ran"))


@shells
@pytest.mark.parametrize("given", [{}, {"LD_LIBRARY_PATH": "/a:/b", "PYTHONPATH": "/gone"}], ids=["unset", "set"])
def test_the_environment_equals_the_plans(project, shell, given):
    project.checkout("pglbox")
    through_shell(project, shell, "pglbox", "--format", "shell", "--workdir", str(project.path), env=given)
    planned, got = project.launch("pglbox", env=given)["env"], project.recorded_call()["env"]
    assert {name: got.get(name) for name in planned} == planned
    assert "LD_PRELOAD" not in got


def test_the_shell_option_overrides_detection(project):
    command = shlex.join([sys.executable, "-m", "repro", *RETOOL, "--format", "shell", "--shell", "fish"])
    assert "set -gx HYDRA_FULL_ERROR 1" in succeeded(project.run("bash", "-c", f"{command}; true")).stdout


def test_an_unknown_shell_is_refused(project):
    assert_refused(project.repro(*RETOOL, "--shell", "tcsh"), "--shell bash, zsh or fish")

"""The released command lines and settings are still taken."""

import json
import re
import stat
import sys

import pytest

from tests.release.released import entries, table
from tests.support.project import assert_refused, commands, succeeded
from tests.support.runs import stored, train, training_project

FLAGS = table("flags.txt")
SETTINGS = """
[tool.repro]
scripts = ["scripts/*.sh"]
goldens = "kept"
env = { NNODES = "2" }
launchers = ["my-launcher"]
ignore = ["missing-source"]
share_runs = true
slurm = { partition = "long" }
kubernetes = { image = "trainer:1" }
"""


def offered(help_text):
    """`--switch`, `--flag=` for one that takes a value, and `--flag=choice` for each choice."""
    found = set()
    for row in re.findall(r"(?m)^  (-\S+(?: \S+)*)", help_text):
        # Since Python 3.13, only the last spelling of a flag shows its value.
        value = re.split("[ =]", row.split(", ")[-1])[1:2]
        is_choice = value and re.fullmatch(r"\{[\w,-]+\}|\w+(\|\w+)+", value[0])
        endings = ["=", *(f"={word}" for word in re.findall(r"[\w-]+", value[0]) if is_choice)] if value else [""]
        found |= {flag + ending for flag in re.findall(r"(?:^|, )(--?\w[\w-]*)", row) for ending in endings}
    return found


def listed(words):
    """The same form, from `--flag=a|b`."""
    parts = (word.partition("=") for word in words)
    return {flag + sign + choice for flag, sign, choices in parts for choice in ("", *choices.split("|"))}


@pytest.mark.parametrize("command", FLAGS)
def test_a_command_has_its_flags_and_their_choices(project, command):
    help_text = succeeded(project.run(sys.executable, "-m", *command.split(), "--help")).stdout
    assert listed(FLAGS[command]) - offered(help_text) == set()


def test_the_overview_names_every_command(project):
    overview = succeeded(project.repro("--help")).stdout
    assert {command.split()[1] for command in FLAGS if command != "pytest"} - {"node", "helpers"} <= set(
        re.findall(r"\n  (\S+)", overview)
    )
    assert re.fullmatch(r"repro \d\S*\n", succeeded(project.repro("--version")).stdout)


def test_the_short_flags_of_sbatch_are_passed_on(project):
    project.write("train.sh", "python train.py")
    names = "partition account time qos job-name cpus-per-task constraint nodelist exclude output error dependency"
    words = [word for letter in "pAtqJcCwxoed" for word in (f"-{letter}", "7")]
    job = succeeded(project.repro("submit", "slurm", "--dry-run", *words, "-H", "train.sh")).stdout
    assert {"--hold", *(f"--{name}=7" for name in names.split())} <= set(re.findall(r"#SBATCH (\S+)", job))


def test_the_markers_are_registered(project):
    markers = succeeded(project.run(sys.executable, "-m", "pytest", "--markers")).stdout
    assert {"cpu", "cuda", "npu"} <= set(re.findall(r"@pytest\.mark\.(\w+)", markers))


@pytest.mark.usefixtures("sandbox")
def test_every_code_can_be_ignored(project):
    project.write("train.sh", "python train.py")
    words = [word for line in entries("codes.txt") for code in line.split() for word in ("--ignore", code)]
    succeeded(project.repro("check", "--static", *words, "train.sh"))
    assert_refused(project.repro("check", "--static", "--ignore", "no-code", "train.sh"), "no-code", status=2)


@pytest.mark.usefixtures("sandbox")
def test_every_setting_has_its_effect(project):
    project.write("scripts/a.sh", "source absent.sh\nmy-launcher --nodes $NNODES\n")
    check = ("check", "--static", "--launcher", "my-launcher", "scripts/a.sh")
    assert "[missing-source]" in project.repro(*check).stdout
    project.write("pyproject.toml", SETTINGS)
    assert "[missing-source]" not in succeeded(project.repro(*check)).stdout

    succeeded(project.run(sys.executable, "-m", "pytest", "--repro-update"))
    assert commands(json.loads((project.path / "kept/scripts/a.sh.json").read_text())) == ["my-launcher --nodes 2"]

    for scheduler, setting in (("slurm", "--partition=long"), ("kubernetes", "trainer:1")):
        assert setting in succeeded(project.repro("submit", scheduler, "--dry-run", "scripts/a.sh")).stdout

    train(training_project(project), umask=0o022)
    assert stat.S_IMODE(stored(project, "run.json").stat().st_mode) == 0o644

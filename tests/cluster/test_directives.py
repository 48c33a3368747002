"""`repro submit slurm` reads a script's #SBATCH lines."""

import re

import pytest

from tests.support.project import assert_refused, succeeded

ALWAYS = {"job-name=go.sh", "ntasks-per-node=1", "open-mode=append"}


def submit(project, directives, *options, target=("go.sh",)):
    lines = "".join(f"#SBATCH {line}\n" for line in directives.split(";"))
    project.write("go.sh", f"#!/bin/bash\n\n{lines}torchrun t.py\n#SBATCH --account=late\n")
    return project.repro("submit", "slurm", "--dry-run", *options, *target)


@pytest.mark.parametrize(
    ("directives", "typed", "expected", "devices"),
    [
        (
            "--nodes 2 -plong # why;--exclusive -t 48:00:00",
            "-t 1:00",
            "nodes=2 partition=long exclusive time=1:00",
            None,
        ),
        ("-N 2;-N 4-8", "", "nodes=4", None),
        ("-N 2", "--nodes 1", "nodes=1", None),
        ("--gres=gpu:a100:4", "", "nodes=1 gres=gpu:a100:4", "4"),
        ("-N2 --gpus=8", "", "nodes=2 gres=gpu:4", "4"),
        ("--gpus-per-node=8", "--gpus 2", "nodes=1 gres=gpu:2", "2"),
        ("--gpus-per-node=8", "--gres=gpu:h100:2", "nodes=1 gres=gpu:h100:2", None),
        ("--ntasks-per-node=4 -c 8 --gpus-per-task=1", "", "nodes=1 cpus-per-task=32 gres=gpu:4", "4"),
        ("--mem-per-cpu=4G", "--mem 0", "nodes=1 mem=0", None),
    ],
)
def test_typed_options_win(project, directives, typed, expected, devices):
    script = succeeded(submit(project, directives, *typed.split())).stdout
    assert set(re.findall(r"(?m)^#SBATCH --(.*)", script)) == ALWAYS | set(expected.split())
    assert re.findall(r" --gpus=(\d+)", script) == [devices] * bool(devices)


def test_the_script_wins_over_the_projects_defaults(project):
    project.write("pyproject.toml", '[tool.repro.slurm]\npartition = "a"\naccount = "lab"\nnpus = 4\nnodes = 3')
    script = succeeded(submit(project, "-p b -N 2 --gres gpu:1", target=("bash", "go.sh"))).stdout
    assert set(re.findall(r"(?m)^#SBATCH --(.*)", script)) == ALWAYS | {
        "partition=b",
        "account=lab",
        "nodes=2",
        "gres=gpu:1",
    }


@pytest.mark.parametrize(
    ("directives", "told"),
    [
        ("--array=1-4", "use sbatch"),
        ("-N 1;hetjob;-N 2", "heterogeneous"),
        ("-D /a", "--workdir"),
        ("-N <n>", "go.sh:3"),
    ],
)
def test_what_cannot_be_kept_is_refused(project, directives, told):
    assert_refused(submit(project, directives), told, status=2)

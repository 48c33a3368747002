"""`repro check --parse` asks the trainer's own parser, and nothing trains."""

import json
import sys

import pytest

from tests.support.project import assert_refused
from tests.support.tools import need_package
from tests.support.trainers import PYTHON

PARSER = "import argparse\np = argparse.ArgumentParser()\np.add_argument('--steps', type=int)\n"
# The cache is the one place where a protected trainer could leave a mark.
TRAINS = "\nimport os; open(os.path.expanduser('~/.cache/trained'), 'w')"
TWO_STAGES = f"first = __import__('argparse').ArgumentParser()\n{PARSER}p.parse_args(first.parse_known_args()[1])"
OF_TRANSFORMERS = """
import dataclasses, transformers
@dataclasses.dataclass
class Arguments:
    steps: int = 1
transformers.HfArgumentParser(Arguments).parse_args_into_dataclasses()"""
# TRL and PaddleNLP each have a copy of transformers' parser.
OF_A_COPY = """
import argparse, dataclasses
@dataclasses.dataclass
class Arguments:
    steps: int = 1
class Parser(argparse.ArgumentParser):
    dataclass_types = [Arguments]
    def parse_args_into_dataclasses(self):
        self.add_argument("--steps", type=int)
        known, rest = self.parse_known_args()
        if rest:
            raise ValueError(f"Some specified arguments are not used by the PdArgumentParser: {rest}")
        return (Arguments(known.steps),)
Parser().parse_args_into_dataclasses()"""
OF_THE_SAME_NAME = f"""
import argparse
class Parser(argparse.ArgumentParser):
    def parse_dict(self):
        return 1
Parser().parse_dict()
{PARSER}p.parse_args()"""
OF_HYDRA = f"""
import hydra
@hydra.main(config_path=".", config_name="config", version_base=None)
def main(config):{TRAINS.replace("import", "    import")}
main()"""


def codes(project, source, *words):
    project.write("train.py", source + TRAINS), project.write("config.yaml", "steps: 1")
    done = project.repro("check", "--parse", "--format=json", *words)
    assert not (project.home / ".cache/trained").exists() and not (project.path / ".repro").exists()
    report = json.loads(done.stdout)
    return done.returncode, [(one["code"], one["message"]) for one in report["findings"]], report["unjudged"]


@pytest.mark.parametrize(
    ("source", "package", "right", "wrong"),
    [
        (f"{PARSER}p.parse_args()", "argparse", "--steps=3", "--stpes=3"),
        (f"{PARSER}p.parse_args([]); p.parse_args()", "argparse", "--steps=3", "--steps=stpes"),
        (f"{PARSER}try: p.parse_args()\nexcept BaseException: pass", "argparse", "--steps=3", "stpes"),
        (TWO_STAGES, "argparse", "--steps=3", "--stpes=3"),
        (OF_TRANSFORMERS, "transformers", "--steps=3", "--stpes=3"),
        (OF_A_COPY, "argparse", "--steps=3", "--stpes=3"),
        (OF_THE_SAME_NAME, "argparse", "--steps=3", "--stpes=3"),
        (OF_HYDRA, "hydra", "steps=3", "stpes=3"),
    ],
    ids=["argparse", "defaults first", "caught", "two stages", "transformers", "a copy", "the same name", "hydra"],
)
def test_each_parser_answers(project, source, package, right, wrong):
    need_package(package)
    assert codes(project, source, *PYTHON, right) == (0, [], [])
    status, findings, _ = codes(project, source, *PYTHON, wrong)
    assert status == 1 and "stpes" in dict(findings)["rejected-arguments"]


def test_arguments_that_a_lenient_parser_drops_are_a_warning(project):
    found = codes(project, f"{PARSER}p.parse_known_args()", *PYTHON, "--stpes", "3")
    assert found == (0, [("ignored-arguments", "train.py's parser does not know --stpes 3")], [])


@pytest.mark.cpu
def test_what_the_launcher_adds_counts(project, next_port):
    need_package("torch")
    launcher = [sys.executable, "-m", "torch.distributed.launch", "--nproc_per_node=2", f"--master_port={next_port()}"]
    status, findings, _ = codes(project, f"{PARSER}p.parse_args()", *launcher, "train.py")
    assert status == 1 and "--local-rank" in dict(findings)["rejected-arguments"]


def test_each_launch_of_a_script_is_asked_and_its_line_is_named(project):
    project.write("train.py", f"{PARSER}p.parse_args()"), project.write("kept")
    project.write("train.sh", "set -e; rm kept\n{0} --steps 1\n{0} --steps x".format(" ".join(PYTHON)))
    assert_refused(project.repro("check", "--parse", "train.sh"), "train.sh:3: error: train.py rejects", "invalid int")
    assert (project.path / "kept").exists()


@pytest.mark.parametrize(
    ("source", "told"),
    [
        ("import time; time.sleep(300)", "did not answer in 5 s"),
        ("import absent_module", "No module named 'absent_module'"),
    ],
)
def test_with_no_answer_it_cannot_judge(project, source, told):
    status, findings, (unjudged,) = codes(project, source, "--parse-timeout=5", *PYTHON)
    assert (status, findings) == (2, []) and told in unjudged["reason"]


@pytest.mark.cpu
def test_a_trainer_with_no_parser_is_stopped_at_its_first_step(project):
    need_package("torch")
    status, _, (unjudged,) = codes(project, "import torch\ntorch.ones(1, requires_grad=True).backward()", *PYTHON)
    assert status == 2 and "first step" in unjudged["reason"]


def test_a_false_that_the_parser_makes_true(project):
    source = f"{PARSER}p.add_argument('--augment', type=bool)\np.parse_args()"
    assert [code for code, _ in codes(project, source, *PYTHON, "--augment", "False")[1]] == ["false-is-true"]
    assert codes(project, source, *PYTHON, "--augment", "True")[:2] == (0, [])


@pytest.mark.parametrize(
    ("package", "source"),
    [
        ("click", "@click.command()\n@click.option('--steps', type=int)\ndef main(steps): 1 / 0\nmain()"),
        ("typer", "def main(steps: int = 1): 1 / 0\ntyper.run(main)"),
    ],
)
def test_a_parser_that_is_not_argparse(project, package, source):
    need_package(package)
    assert codes(project, f"import {package}\n{source}", *PYTHON, "--steps=3") == (0, [], [])
    status, ((code, message),), _ = codes(project, f"import {package}\n{source}", *PYTHON, "--stpes=3")
    assert (status, code, "--stpes" in message) == (1, "rejected-arguments", True)

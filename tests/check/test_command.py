"""`repro check`: formats, silencing, folders and nodes."""

import json
import re
import shlex

import pytest
import yaml

from repro.check.findings import CODES
from repro.check.nodes import Node, check_nodes
from repro.plan import Launch, Plan
from tests.support.checking import codes, findings_of, static_findings
from tests.support.project import ROOT, assert_refused, succeeded

pytestmark = pytest.mark.usefixtures("sandbox")
TWICE = "python t.py --a 1 --a 2"


def test_text_and_github_forms(project):
    project.write("a,b.sh", "torchrun --node_rank 1 t.py")
    assert_refused(project.repro("check", "--static", "a,b.sh"), "a,b.sh:1: error: ", "consequence: ", "fix: ")
    (line,) = project.repro("check", "--static", "--format", "github", "a,b.sh").stdout.splitlines()
    assert line.startswith("::error file=a%2Cb.sh,line=1,title=rank-out-of-range::") and "%0AFix: " in line


def test_exit_statuses(project):
    project.write("warns.sh", TWICE), project.write("idle.sh", "echo usage; exit 1")
    succeeded(project.repro("check", "--static", "warns.sh"))
    assert_refused(project.repro("check", "--static", "--strict", "warns.sh"))
    assert_refused(project.repro("check", "idle.sh"), "no launch", "usage", status=2)
    assert_refused(project.repro("check", "absent.sh"), "absent.sh", status=2)
    assert_refused(project.repro("check", "--ignore", "crfl", "warns.sh"), "did you mean crlf", status=2)


@pytest.mark.parametrize(
    ("script", "lines"),
    [
        (f"set -e\n{TWICE} # repro: ignore=conflicting-flag\n{TWICE}", [3]),
        (f"set -e\n# repro: ignore[crlf, conflicting-flag]\n{TWICE}\n{TWICE}", [4]),
        (f"#!/bin/bash\n# repro: disable=conflicting-flag\nset -e\n{TWICE}\n{TWICE}", []),
        (f"# repro: ignore=crlf\n{TWICE}", [2]),
    ],
)
def test_a_comment_silences_a_code(project, script, lines):
    assert [finding["line"] for finding in static_findings(project, script)] == lines


def test_a_setting_silences_a_code(project):
    project.write("pyproject.toml", '[tool.repro]\nignore = ["conflicting-flag"]')
    assert static_findings(project, TWICE) == []


def test_a_folder_goes_on_past_helpers_and_broken_files(project):
    for name, text in {
        "a.sh": TWICE,
        "b/c.slurm": TWICE,
        "helper.sh": "A=1",
        "binary.sh": "\0",
        ".git/x.sh": TWICE,
    }.items():
        project.write(f"scripts/{name}", text)
    report = json.loads(succeeded(project.repro("check", "--static", "--format", "json", "scripts")).stdout)
    assert [finding["file"] for finding in report["findings"]] == ["scripts/a.sh", "scripts/b/c.slurm"]
    assert [entry["target"] for entry in report["unjudged"]] == ["scripts/binary.sh", "scripts/helper.sh"]


def test_the_pre_commit_hook_takes_several_files(project):
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    project.write("a.sh", "A=1"), project.write("b.sh", "torchrun --node_rank 1 t.py")
    assert_refused(project.repro(*shlex.split(hook["entry"])[1:], "a.sh", "b.sh"), "b.sh:1: error")


def node_findings(project, *nodes):
    for number, options in enumerate(nodes):
        plan = project.plan("deepseek-ocr2", "--nnodes", "2", "--master-addr", "node-a", *options.split())
        project.write(f"{number}.json", json.dumps(plan))
    return findings_of(project, *(f"{number}.json" for number in range(len(nodes))))


def test_nodes_that_agree(project):
    assert node_findings(project, "--master-addr localhost", "--node-rank 1 --npus-per-node 4") == []


def test_nodes_that_disagree(project):
    findings = node_findings(project, "", "--node-rank 1 --master-port 7000 -- --lr 3")
    assert [finding["message"] for finding in findings] == [
        "the port differs: 6000 on 0.json; 7000 on 1.json",
        "--lr differs: 1e-6 on 0.json; 3 on 1.json",
    ]


def test_ranks_that_repeat_and_are_absent(project):
    assert codes(node_findings(project, "", "")) == ["rank-repeated", "rank-absent"]


def test_a_script_with_each_nodes_arguments(project):
    project.write("t.sh", "torchrun --nnodes $1 --node_rank $2 --master_addr a t.py")
    (finding,) = findings_of(project, "--nodes", "t.sh 2 0", "t.sh 3 1")
    assert finding["message"].startswith("the number of nodes differs")


def test_code_and_packages_must_agree():
    plan = Plan("t", (Launch(("python", "t.py"), "/"),))
    nodes = [Node("a", plan, "c1", {"torch": "2.6", "rich": "1"}), Node("b", plan, "c2", {"torch": "2.7"})]
    told = [(finding.message.partition(" differs")[0], finding.severity) for finding in check_nodes(nodes)]
    assert told == [("the code", "error"), ("the package torch", "error"), ("the package rich", "warning")]


def test_the_docs_have_each_code_with_its_severity():
    rows = re.findall(r"(?m)^\| `([a-z-]+)` \| (error|warning)", (ROOT / "docs/reference/checks.md").read_text())
    assert dict(rows) == {code: severity for code, (severity, *_) in CODES.items()}

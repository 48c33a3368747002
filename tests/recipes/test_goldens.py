"""Each recipe launches what its original was recorded to launch under bash."""

import json

import pytest

from tests.support.comparing import tidied
from tests.support.project import DATA, TRAINERS
from tests.support.tools import shared_folder

MARKERS = {"zipformer": "cuda", "pglbox": "cuda", "retool-sft": "npu", "deepseek-ocr2": "npu"}
CASES = json.loads((DATA / "recipes.json").read_text())["cases"]


def assert_matches(project, case):
    launch = project.launch(case["recipe"], *case["args"], env=case["env"])
    ours = tidied(launch["argv"], launch["env"], project.path, case["env"])
    assert ours == tidied(case["launch"]["argv"], case["launch"]["env"], project.path, {})
    assert launch["cwd"] == str(project.path)


@pytest.mark.parametrize(
    "case", [pytest.param(c, id=c["id"], marks=getattr(pytest.mark, MARKERS[c["recipe"]])) for c in CASES]
)
def test_golden(project, trace_script, assert_golden, case):
    if "config" in case:
        project.config(case["config"])
    if MARKERS[case["recipe"]] == "npu":
        # The recordings were made for the old verl and an empty set_env.sh, whatever this machine has installed.
        project.write("verl/__init__.py"), project.write(TRAINERS["retool-sft"])
        case = {**case, "args": [*case["args"], "--ascend-env", project.write("set_env.sh")]}
    assert_matches(project, case)
    # The golden also holds what the recordings leave out: PATH, unset variables and the log.
    assert_golden(trace_script(case["recipe"], *case["args"], env=case["env"], cwd=project.path))


def test_public_pglbox_configs(project):
    folder = shared_folder() / "cases"
    cases = [case for case in json.loads((folder / "recipes.json").read_text())["cases"] if "config_file" in case]
    assert cases
    for case in cases:
        project.config((folder / case["config_file"]).read_bytes())
        assert_matches(project, case)
        assert_matches(project, {**case, "args": ["--yaml-reader", "grep"]})
        assert project.plan("pglbox")["warnings"] == []

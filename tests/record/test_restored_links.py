"""`repro restore` brings back no link through which a write could leave its folder."""

import os
import sys

import pytest

from tests.support.project import succeeded
from tests.support.runs import commit_all


def restored(project, links):
    project.write("train.py"), project.write("src/model.py", "model"), project.write("../scratch/model.pt", "mine")
    for name, target in links.items():
        (project.path / name).parent.mkdir(exist_ok=True)
        (project.path / name).symlink_to(target.format(home=project.home))
    commit_all(project)
    succeeded(project.repro("run", sys.executable, "train.py"))
    return succeeded(project.repro("restore", "last", "../then")).stderr


@pytest.mark.parametrize(
    "links",
    [
        {"checkpoints": "{home}/scratch"},
        {"checkpoints": "../scratch"},
        {"src/last": "../../scratch/absent"},
        {"first": "second", "second": "../scratch"},
        {".venv": "src"},
        {".venv/lib": "{home}/scratch"},
        {"python": ".venv/bin/python"},
        {"repro-command.sh": "../scratch/model.pt", "repro-requirements.txt": "src/model.py"},
    ],
    ids=lambda links: " ".join(links),
)
def test_a_link_that_leads_out_is_named_and_left_out(project, links):
    said = restored(project, links)
    for name in links:
        assert not (project.home / "then" / name).is_symlink() and f"{name} -> " in said
    assert (project.home / "scratch/model.pt").read_text() == "mine"
    assert (project.home / "then/src/model.py").read_text() == "model"


def test_a_link_that_leaves_through_one_that_stays(project):
    restored(project, {"src/up": "..", "out": "src/up/../scratch"})
    assert [os.path.lexists(project.home / "then" / name) for name in ("src/up", "out")] == [True, False]


@pytest.mark.parametrize("target", ["src", "{home}/work/src"])
def test_a_link_within_the_project_leads_to_the_restored_files(project, target):
    assert "not restored" not in restored(project, {"lib": target})
    assert (project.home / "then/lib").resolve() == project.home / "then/src"

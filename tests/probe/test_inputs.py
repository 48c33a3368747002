"""Files and settings that only the trainer itself knows of."""

import pytest

from tests.support.planted import made_up
from tests.support.project import assert_refused, succeeded
from tests.support.runs import all_stored, commit_all, shown
from tests.support.tools import need_package
from tests.support.trainers import PYTHON

TRAINER = """
import argparse, glob, json, os, sys
sys.path.append("../shared")
import helper
parser = argparse.ArgumentParser()
parser.add_argument("--lr", default=os.popen("cat ../default").read())
parser.add_argument("--hub_token", default=os.popen("cat ../token").read())
parser.parse_args()
for name in ["data/mine/train.bin", *glob.glob("images/*/*")]:
    open(name).read()
open("result.txt", "w").write(str(os.getpid())), open("result.txt").read()
print("step 1 loss 0.5")
"""
SECRET = made_up(24)


@pytest.fixture(autouse=True)
def trainer(project):
    files = {
        "train.py": TRAINER,
        "../shared/helper.py": "",
        "../default": "1",
        "../token": SECRET,
        ".gitignore": "data\nimages",
    }
    for name, text in {**files, "data/mine/train.bin": "3", "data/unused.bin": "3"}.items():
        project.write(name, text)
    commit_all(project)


def run(project):
    succeeded(project.repro("run", *PYTHON))


@pytest.mark.parametrize("name", ["data/mine/train.bin", "../shared/helper.py"])
def test_drift_shows_in_a_file_that_no_flag_names(project, name):
    run(project), project.write("data/unused.bin", "4"), run(project)
    assert "2 more that the trainer read" in succeeded(project.repro("diff", "last~1", "last")).stderr
    project.write(name, "5")
    assert_refused(project.repro("replay", "--strict", "last"), f"{name.removeprefix('..')}, which the trainer read")
    run(project)
    assert_refused(project.repro("diff", "last~1", "last"), name.removeprefix(".."))
    assert shown(project)["probe"]["written"] == [f"{project.path}/result.txt"]


def test_a_folder_stands_for_many_files(project):
    for number in range(200):
        project.write(f"images/{number % 100}/{number}.png")
    run(project)
    assert [name for name in shown(project)["observed"] if name.startswith("images")] == ["images"]


def test_a_changed_default_shows_and_a_secret_one_is_not_stored(project):
    run(project), project.write("../default", "2"), run(project)
    assert_refused(project.repro("diff", "last~1", "last"), "setting     lr: 1 -> 2")
    assert not any(SECRET in text for text in all_stored(project.path / ".repro"))
    succeeded(project.repro("run", *PYTHON, "--lr", "3"))
    assert [line.split()[0] for line in project.repro("diff", "last~1", "last").stdout.splitlines()] == [
        "flag",
        "Losses:",
    ]


def test_a_file_that_native_code_reads_counts(project):
    need_package("pyarrow")
    import pyarrow as pa
    import pyarrow.parquet as pq

    pq.write_table(pa.table({"a": [1]}), project.path / "data/rows.parquet")
    project.write("train.py", "import pyarrow.parquet as pq; pq.read_table('data/rows' + '.parquet')"), run(project)
    assert list(shown(project)["observed"]) == ["data/rows.parquet"]

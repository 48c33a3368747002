"""The hand-off to the checkout's download script, played by a script that touches only the test's folder."""

import pytest

from tests.support.project import assert_refused, succeeded

SCRIPT = "tools/utils/static_ps/download_graph_data.sh"
RUN = ("pglbox", "--dependency-url", "none")
DOWNLOADS = """
[[ -n $BASH_VERSION && $2 == ./graph ]] || exit 9
echo "from $1 by $3 as me,hunter22"
rm -rf ./graph
mkdir graph
echo edges > graph/part-00000
"""


def hand_off(project, ending="touch graph/download.done", local_path="./graph"):
    config = "num_part: 10\ngraph_data_hdfs_path: hdfs://n/g\ngraph_data_fs_ugi: me,hunter22\n"
    config += f"graph_data_local_path: {local_path}\n"
    project.checkout("pglbox", "import os; print('ugi: me,hunter22; data:', sorted(os.listdir('graph'))[-1])", config)
    project.write(SCRIPT, DOWNLOADS + ending)


def test_the_script_runs_under_bash_before_the_trainer(project):
    hand_off(project)
    for _ in range(2):
        done = succeeded(project.repro(*RUN))
    assert "download your graph data" in done.stdout
    assert "data: part-00000" in done.stdout
    log = (project.path / "log/graph_data.log").read_text()
    assert log == f"from hdfs://n/g by {project.path}/models/graph/config.yaml as me,***\n"


def test_the_password_is_in_no_output(project):
    hand_off(project)
    runs = [succeeded(project.repro(*RUN, *args)) for args in ([], ["--format", "json"], ["--dry-run"])]
    texts = [run.stdout + run.stderr for run in runs] + [log.read_text() for log in (project.path / "log").iterdir()]
    assert "me,***" in texts[0]
    assert not [text for text in texts if "hunter22" in text]


@pytest.mark.parametrize("ending", ["touch graph/download.done graph/download.fail", "true", "exit 1"])
def test_a_failed_hand_off_does_not_start_the_trainer(project, ending):
    hand_off(project, ending)
    assert_refused(project.repro(*RUN), "download_graph_data.sh failed", "graph_data.log")
    assert not (project.path / "log/trainer.0.log").exists()


@pytest.mark.parametrize("downloaded_before", [False, True])
def test_the_users_files_are_deleted_only_on_request(project, downloaded_before):
    hand_off(project)
    if downloaded_before:
        succeeded(project.repro(*RUN))
    notes = project.write("graph/notes.txt", "mine")
    assert_refused(project.repro(*RUN, "--no-check"), "notes.txt", "--overwrite-data")
    assert notes.read_text() == "mine"
    succeeded(project.repro(*RUN, "--overwrite-data"))
    assert not notes.exists()


@pytest.mark.parametrize("local_path", ['""', '"my data"', '"data*"', '"-rf"', ".", "..", "/", "models", "tools/.."])
def test_a_path_that_rm_would_misread_is_never_handed_over(project, local_path):
    hand_off(project, local_path=local_path)
    assert_refused(project.repro(*RUN, "--overwrite-data", "--no-check"), "repro: error")
    assert not (project.path / "log/graph_data.log").exists()

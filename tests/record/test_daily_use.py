"""Tables, names and comparisons of runs drop nothing without a word."""

import csv
import json
import sys
import time

import pytest

from repro import runs
from repro.cli.commands import COMMANDS
from repro.probe.schema import Line, Update
from repro.report.speed import slowdown_of, speed_of
from tests.support.made_up import run_of
from tests.support.project import assert_refused, succeeded
from tests.support.runs import listed, stored

TRAIN = (sys.executable, "train.py")
LOSSES = "for step in 1, 2: print('step', step, 'loss', 1 / step)"


def test_the_reader_and_the_csv_have_every_metric_and_the_table_says_so(project):
    project.write(
        "train.py", "print({'step': 1, 'loss': 0.5, 'kl': 0.1, **{f'eval_{n}x_acc': 0.5 for n in range(57)}})"
    )
    succeeded(project.repro("run", *TRAIN))
    (row,) = csv.DictReader(project.repro("runs", "--format=csv").stdout.splitlines())
    for names in (row, runs.rows(home=project.path / ".repro")[0]):
        assert sum(name.endswith(("_acc", "kl")) for name in names) == 58
    assert "Not shown: further metrics" in project.repro("runs").stderr
    assert_refused(project.repro("runs", "--sort=kl"), "--best highest", status=2)
    assert "highest first" in succeeded(project.repro("runs", "--sort=kl", "--best=highest")).stderr


def test_every_swept_setting_is_a_column(project):
    project.write("train.py", LOSSES)
    flags = " ".join(f"--k{number} $n" for number in range(8))
    project.write("sweep.sh", f"for n in 1 2; do {sys.executable} train.py {flags}; done")
    succeeded(project.repro("run", "sweep.sh"))
    assert " k7 " in project.repro("runs").stdout


def test_every_name_that_run_accepts_finds_its_run(project):
    project.write("train.py", LOSSES)
    for name in ("qwen3:8", "a.zip", "test"):
        succeeded(project.repro("run", "--name", name, *TRAIN))
        assert json.loads(succeeded(project.repro("show", "--format=json", name)).stdout)["name"] == name
    assert "No difference" in project.repro("diff", "test", "qwen3:8").stdout
    assert_refused(project.repro("run", "--name", "last", *TRAIN), "choose another name", status=2)


def test_a_node_that_starts_after_a_failure_belongs_to_the_next_job(project):
    project.program("torchrun", "import sys; sys.exit('fails' in sys.argv)"), project.write("train.py")
    for rank, word in ((0, "fails"), (1, "works"), (0, "works")):
        project.repro("run", "--no-check", "torchrun", "--nnodes=2", f"--node_rank={rank}", "train.py", word)
        time.sleep(0.01)
    assert [(run["status"], len(run["nodes"])) for run in listed(project)["runs"]] == [("succeeded", 2), ("failed", 1)]


def test_diff_names_the_order_of_a_listing_only_where_the_runs_differ(project):
    project.write("data/a", "1"), project.write("data/b", "2")
    reading = "rows = [open('data/' + name).read() for name in os.listdir('data')]"
    project.write("train.py", f"import os\n{reading}\nfor n in 1, 2: print('step', n, 'loss', os.environ['SSH_TTY'])")
    for loss in "112":
        succeeded(project.repro("run", *TRAIN, env={"SSH_TTY": loss}))
    path = stored(project, "probe.json", "last~1")
    document = json.loads(path.read_text())
    document["listings"]["data"]["order"] = "another"
    path.write_text(json.dumps(document))
    succeeded(project.repro("diff", "last~2", "last~1"))
    assert "the order in which the disk lists data" in project.repro("diff", "last~1", "last").stdout


@pytest.mark.parametrize(("folder", "statement"), [("../lib", "import common"), ("..", "from lib import common")])
def test_a_module_from_beside_the_project_is_restored(project, folder, statement):
    module = project.write("../lib/common.py", "X = 7")
    project.write("train.py", f"import sys\nsys.path.append('{folder}')\n{statement}\nprint('got', common.X)")
    succeeded(project.repro("run", *TRAIN)), module.unlink()
    assert "got 7" in project.repro("replay", "--restore", "last").stdout
    succeeded(project.repro("restore", "last", project.home / "far/then"))
    assert "got 7" in succeeded(project.run(project.home / "far/then/repro-command.sh")).stdout


def test_a_stop_that_we_meant_prints_no_traceback(project):
    loop = "for n in range(1, 999): print('step', n, 'loss', 1 / n, flush=True); time.sleep(0.05)"
    project.write("train.py", f"import signal, time\nsignal.signal(signal.SIGTERM, lambda *_: 1 / 0)\n{loop}")
    done = succeeded(project.repro("run", "--steps=3", *TRAIN))
    assert "step 3 loss" in done.stdout and "Traceback" not in done.stderr
    assert "ZeroDivisionError" in stored(project, "log.txt").read_text()


def timed(seconds, **fields):
    return [Line(update=Update(step, step * seconds, **fields)) for step in range(1, 21)]


def test_the_slow_rank_and_a_slower_run_are_named(tmp_path):
    def slow_rank(*ranks):
        return speed_of(run_of(tmp_path, *ranks)).slow_rank

    assert slow_rank(timed(1, backward=0.8), timed(1, backward=0.3), timed(1, backward=0.79)) == 1
    assert slow_rank(timed(1), timed(1, data_wait=0.5)) == 1
    assert slow_rank(timed(1, backward=0.5), timed(1, backward=0.45)) is None
    first = run_of(tmp_path, timed(1))
    assert "slower: 1.5 s a step, 33% of it waiting" in slowdown_of(first, run_of(tmp_path, timed(1.5, data_wait=0.5)))
    assert slowdown_of(first, run_of(tmp_path, timed(1.1))) is None


def test_the_help_begins_with_test_and_each_command_has_an_example(project):
    listing = succeeded(project.repro("--help")).stdout
    assert listing.splitlines()[4].split()[0] == "test" and "  node " not in listing
    for name in COMMANDS:
        assert f"Example: repro {name}" in succeeded(project.repro(name, "--help")).stdout

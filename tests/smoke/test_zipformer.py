import re
import sys

import pytest

from tests.support.project import LEGACY, assert_refused, finish, succeeded
from tests.support.smoke import Smoke, losses_of

pytestmark = pytest.mark.cpu


def test_two_nodes_with_unequal_process_counts_train_one_model(project, next_port):
    folder, port = Smoke(project, "zipformer", next_port).folder, next_port()
    old_line = ("--master-addr", "127.0.0.1", "--master-port", port, "--num-nodes", "2", "--node-rank")
    nodes = []
    for rank, devices in enumerate(["0,1", "3"]):
        with (project.home / f"node{rank}.txt").open("w") as output:
            env = {"CUDA_VISIBLE_DEVICES": devices, "REPRO_PYTHON": sys.executable}
            command = (LEGACY / "run_multi_node_multi_gpu.sh", "--smoke", "--device", "cpu", *old_line, rank)
            nodes.append(project.start(*command, env=env, stdout=output, stderr=output))
    assert [finish(node).returncode for node in nodes] == [0, 0]

    first, second = ((project.home / f"node{rank}.txt").read_text() for rank in (0, 1))
    assert "num_gpus: 2" in first
    assert "num_gpus: 1" in second
    checksums = dict(re.findall(r"\((\d)/3\) Model checksum: (\w+)", first + second))
    assert sorted(checksums) == ["0", "1", "2"]
    assert len(set(checksums.values())) == 1
    losses = losses_of("zipformer", first)
    assert losses[-1] < 0.3 * losses[0]
    assert sorted(path.name[-2:] for path in folder.glob("exp/log/log-train-*")) == ["-0", "-1", "-2"]


@pytest.mark.parametrize(
    ("args", "phrase"),
    [
        (["--encoder-dim", "32,32"], "2 entries for 3 encoder stacks"),
        (["--use-fp16", "2"], "--use-fp16"),
        (["--conv-feature-layers", "[__import__('os').getpid()]"], "--conv-feature-layers"),
        (["--start-epoch", "5"], "nothing would train"),
    ],
)
def test_wrong_flags_stop_before_the_launch(project, next_port, args, phrase):
    assert_refused(Smoke(project, "zipformer", next_port).run("--", *args), phrase, status=2)


def test_the_output_stays_out_of_git(project, next_port):
    succeeded(project.run("git", "init"))
    assert_refused(Smoke(project, "zipformer", next_port).run("--", "--num-classes", "4"), "do not fit --num-classes 4")
    assert list(project.path.glob(".repro/smoke/zipformer/data/*.gz"))
    assert succeeded(project.run("git", "status", "--porcelain")).stdout == ""


def test_a_ranks_error_ends_torchruns_report(project, next_port):
    done = Smoke(project, "zipformer", next_port).run("--start-epoch", "3")
    assert done.returncode == 1
    assert "there is no checkpoint" in "".join(done.stderr.splitlines()[-4:])

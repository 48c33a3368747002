import re

import pytest

from repro.cluster.placement import placed
from repro.compat.allocation import Allocation, expand_hosts
from repro.errors import ReproError
from repro.plan import Launch
from tests.support.project import OCR, RETOOL, assert_refused, succeeded, value_of

SECOND_OF_THREE = {"SLURM_JOB_ID": "7", "SLURM_JOB_NODELIST": "gpu[08-09],b", "SLURM_NODEID": "1"}
KUBERNETES = ("submit", "kubernetes", "--image", "a")


@pytest.mark.parametrize(
    ("listed", "hosts"),
    [("a", "a"), ("n[1-2,07],b", "n1 n2 n07 b"), ("r[1-2]n[009-010].x", "r1n009.x r1n010.x r2n009.x r2n010.x")],
)
def test_lists_of_hosts(listed, hosts):
    assert list(expand_hosts(listed)) == hosts.split()


def test_recipes_take_their_missing_options_from_the_allocation(project):
    environ = {**SECOND_OF_THREE, "CUDA_VISIBLE_DEVICES": "0,1"}
    for recipe in (["zipformer"], OCR):
        argv = project.launch(*recipe, "--master-port", "5", env=environ)["argv"]
        assert [value_of(argv, flag) for flag in ("--nnodes", "--node_rank", "--master_addr", "--master_port")] == [
            "3",
            "1",
            "gpu08",
            "5",
        ]
    assert {"--nnodes=3", "--node_rank=1", "--master_addr=gpu08"} <= set(project.launch(*RETOOL, env=environ)["argv"])
    project.checkout("pglbox")
    variables = project.launch("pglbox", env=environ)["env"]
    assert variables["PADDLE_TRAINER_ENDPOINTS"].split(",")[1] == variables["PADDLE_CURRENT_ENDPOINT"]
    assert (variables["PADDLE_TRAINER_ID"], variables["POD_IP"]) == ("1", "gpu09")


def test_a_caller_who_describes_another_job_keeps_it(project):
    assert value_of(project.launch(*OCR, "--nnodes", "1", env=SECOND_OF_THREE)["argv"], "--node_rank") == "0"
    alone = {"SLURM_JOB_ID": "7", "SLURM_JOB_NODELIST": "a", "CUDA_VISIBLE_DEVICES": "0"}
    argv = project.launch("zipformer", "--master-addr", "b", "--node-rank", "3", env=alone)["argv"]
    assert (value_of(argv, "--nnodes"), value_of(argv, "--master_port")) == ("4", "12354")


def test_a_requeued_job_resumes_from_its_own_checkpoints(project):
    for epoch in (2, 10):
        project.write(f"zipformer/exp_pretrain/epoch-{epoch}.pt")
    environ = {**SECOND_OF_THREE, "CUDA_VISIBLE_DEVICES": "0"}
    for more, epoch in (({}, "1"), ({"SLURM_RESTART_COUNT": 1}, "11"), ({"REPRO_RESUME_SINCE": 2**40}, "1")):
        assert value_of(project.launch("zipformer", env={**environ, **more})["argv"], "--start-epoch") == epoch


@pytest.mark.parametrize(
    "command",
    [
        "torchrun --standalone t.py --a 1",
        "uv run torchrun --nnodes=1:4 --rdzv-backend c10d --rdzv_endpoint x:1 t.py --a 1",
    ],
)
def test_a_scripts_own_rendezvous_gives_way(command):
    argv = placed(Launch(tuple(command.split()), "/"), Allocation("slurm", "1", ("a", "b"), 1, 9), None).argv
    assert " ".join(argv).endswith("torchrun --nnodes=2 --node_rank=1 --master_addr=a --master_port=9 t.py --a 1")


@pytest.mark.parametrize("command", ["srun torchrun t.py", "deepspeed t.py"])
def test_what_cannot_be_spread_is_refused(command):
    with pytest.raises(ReproError):
        placed(Launch(tuple(command.split()), "/"), Allocation("slurm", "1", ("a", "b"), 1, 9), None)


@pytest.mark.parametrize(
    ("line", "is_warned_of"),
    [
        ("srun torchrun t.py", True),
        ("cd a && A=1 /usr/bin/srun -N2 \\\n python t.py | tee log", True),
        ("if true; then time srun $COMMAND; fi", True),
        ("exec env A=1 srun bash -c 'python t.py'", True),
        ("train() { srun python t.py; }", True),
        ("# srun python t.py", False),
        ("echo srun python t.py; which srun; command -v srun", False),
        ("cat <<END\nsrun python t.py\nEND", False),
        ("python t.py --launcher srun > srun", False),
    ],
)
def test_a_script_that_seems_to_call_srun_gets_a_warning_before_the_queue(project, line, is_warned_of):
    project.write("train.sh", f"#SBATCH --nodes=2\n{line}\n")
    done = succeeded(project.repro("submit", "slurm", "--dry-run", "train.sh"))
    assert ("train.sh:2 calls srun" in done.stderr, bool(done.stderr)) == (is_warned_of, is_warned_of)


def test_the_projects_defaults_give_way_to_options(project):
    project.write(
        "pyproject.toml", '[tool.repro.slurm]\npartition = "a"\naccount = "lab"\ngpus = 4\nexclusive = true\nnodes = 3'
    )
    lines = succeeded(
        project.repro("submit", "slurm", "--dry-run", "-pb", "--npus", "8", "--mem", "0", "zipformer")
    ).stdout.splitlines()
    wanted = ["partition=b", "account=lab", "gres=npu:8", "exclusive", "mem=0", "nodes=3"]
    assert {f"#SBATCH --{option}" for option in wanted} <= set(lines)


def test_only_our_own_options_displace_the_projects_devices(project):
    project.write("pyproject.toml", "[tool.repro.kubernetes]\ngpus = 4")
    assert "nvidia.com/gpu: 4" in succeeded(project.repro(*KUBERNETES, "--dry-run", "t.sh", "--gpus", "2")).stdout
    assert "nvidia" not in succeeded(project.repro(*KUBERNETES, "--dry-run", "--npus", "2", "t.sh")).stdout


@pytest.mark.parametrize("command", [("submit", "slurm"), (*KUBERNETES, "--name", "a")])
def test_the_job_for_1024_nodes_is_as_long_as_that_for_2(project, command):
    small, large = (
        succeeded(project.repro(*command, "--dry-run", "--nodes", nodes, "pglbox")).stdout for nodes in (2, 1024)
    )
    assert re.sub(r"\b1024\b", "2", large) == small


@pytest.mark.parametrize(
    ("args", "told", "status"),
    [
        (("submit", "slurm", "zipformer"), "cannot run sbatch", 127),
        ((*KUBERNETES, "zipformer"), "cannot run kubectl", 127),
        (("submit", "slurm", "absent.sh"), "neither a file nor a recipe", 2),
        (("submit", "slurm", "zipformer", "--num-epoch", "3"), "did you mean --num-epochs", 1),
        (("submit", "slurm", "zipformer", "--dry-run"), "before the target", 2),
        (("submit", "slurm", "srun", "torchrun", "t.py"), "leave srun out", 2),
        (("submit", "slurm", "--ntasks", "8", "zipformer"), "one task", 2),
        ((*KUBERNETES, "--env", "HF_TOKEN=SECRET1", "zipformer"), "--secret", 2),
        ((*KUBERNETES, "--secret", "HF_TOKEN=SECRET1", "zipformer"), "never a value", 2),
        ((*KUBERNETES, "--name", "My_Job", "zipformer"), "small letters", 2),
        (("node", "zipformer"), "repro submit", 2),
    ],
)
def test_a_wrong_call(project, args, told, status):
    done = project.repro(*args, env={"PATH": project.bin})
    assert_refused(done, told, status=status)
    assert "SECRET1" not in done.stdout + done.stderr

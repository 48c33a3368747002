"""On a real Slurm with two nodes."""

import json
import os
import re
import sys

import pytest

from tests.support.clusters import start_slurm
from tests.support.faulty import write_faulty
from tests.support.project import RECORDER, assert_refused, finish, succeeded, wait_until
from tests.support.resumable import LIGHTNING, OWN_LOOP
from tests.support.runs import all_stored, shown
from tests.support.smoke import losses_of
from tests.support.tools import need_package

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("slurm")]
REPRO = (sys.executable, "-m", "repro")
SUBMIT = (*REPRO, "submit", "slurm", "--nodes", "2")
AWKWARD = ["a b", 'it\'s "so"', "$(touch made) `touch made` $HOME", "one\n#SBATCH --nodes=9\r\nEOF", "\\", "", "é;*"]
WAITS = """
import os, signal, sys, time
rank = os.environ["SLURM_NODEID"]
def save(*_):
    time.sleep(1), open(f"saved{rank}", "w"), sys.exit(143)
signal.signal(signal.SIGTERM, save)
open(f"pid{rank}", "w").write(str(os.getpid()))
while not (rank == "1" and os.path.exists("fail")):
    time.sleep(0.05)
sys.exit(7)
"""


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    cluster = start_slurm(tmp_path_factory.mktemp("slurm"))
    yield cluster
    cluster.close()


def newest(slurm, project):
    return json.loads(succeeded(slurm.run(project, *REPRO, "runs", "--format", "json")).stdout)["runs"]


def script_with(project, launcher, script="torchrun t.py"):
    project.program("torchrun", launcher), project.write("t.py"), project.write("train.sh", script)


@pytest.mark.cpu
def test_a_recipe_trains_one_model_on_two_nodes(slurm, project):
    need_package("torch")
    done = succeeded(slurm.run(project, *SUBMIT, "--wait", "zipformer", "--smoke", "--num-epochs", "1"))
    losses = losses_of("zipformer", done.stdout)
    assert "(1/2) Epoch 1" in done.stdout and losses[-1] < losses[0]
    (run,) = newest(slurm, project)
    assert (run["status"], [node["node_rank"] for node in run["nodes"]]) == ("succeeded", [0, 1])
    assert run["id"] in done.stderr.splitlines()[0]


@pytest.mark.cpu
def test_paddles_endpoints_come_from_the_allocation(slurm, project):
    need_package("paddle")
    assert ", 2 nodes" in succeeded(slurm.run(project, *SUBMIT, "--wait", "pglbox", "--smoke")).stdout


@pytest.mark.cpu
def test_an_unedited_script_for_one_node_trains_one_model(slurm, project):
    need_package("torch")
    trainer = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
model = torch.nn.Linear(2, 1)
dist.broadcast(model.weight.data, 0)
model(torch.rand(4, 2)).sum().backward()
dist.all_reduce(model.weight.grad)
open(f"rank{dist.get_rank()}of{dist.get_world_size()}", "w").write(str(model.weight - model.weight.grad))
dist.barrier()
"""
    project.write("t.py", trainer)
    project.write("train.sh", f"{os.path.dirname(sys.executable)}/torchrun --standalone --nnodes 1 t.py | tee -a log")
    succeeded(slurm.run(project, *SUBMIT, "--wait", "train.sh"))
    assert (project.path / "rank0of2").read_text() == (project.path / "rank1of2").read_text()


@pytest.mark.cpu
def test_a_hang_on_one_node_is_named_where_the_job_was_submitted(slurm, project):
    write_faulty(project, "stuck", launcher=[f"{os.path.dirname(sys.executable)}/torchrun", "train.py"])
    done = slurm.run(project, *SUBMIT, "--wait", "--stall-timeout=5", "--grace=1", "train.sh")
    told = "Rank 1 is stuck in read_shard (train.py:6), while the others wait"
    assert done.returncode and told in done.stdout, done.stdout + done.stderr
    found = shown(project)["diagnosis"]
    assert (found["message"], found["rank"], len(found["evidence"])) == (told, 1, 2)


def test_values_stay_text_and_the_devices_give_the_process_count(slurm, project):
    script_with(project, RECORDER, 'torchrun --nproc_per_node 8 t.py "$@"')
    options = ["--gpus", "2", "-t", "5", "--comment", AWKWARD[3], "-J", "it's $(x) #y", "--env", f"NOTE={AWKWARD[2]}"]
    done = succeeded(
        slurm.run(project, *SUBMIT[:-1], "1", "--wait", *options, "train.sh", *AWKWARD, "--hf-token", "SECRET1")
    )
    call = project.recorded_call()
    assert call["argv"][4:] == ["--nproc_per_node=2", "t.py", *AWKWARD, "--hf-token", "SECRET1"]
    assert (call["env"]["NOTE"], call["env"]["SLURM_JOB_NAME"]) == (AWKWARD[2], "it's $(x) #y")
    assert not (project.path / "made").exists()
    kept = all_stored(project.path)
    assert "SECRET1" not in "".join([*kept, done.stdout, done.stderr])


def test_nodes_that_disagree_fail_with_the_difference(slurm, project):
    script_with(project, RECORDER, "torchrun t.py --lr 0.$SLURM_NODEID")
    assert_refused(slurm.run(project, *SUBMIT, "--wait", "train.sh"), "--lr differs: 0.0 on n1; 0.1 on n2")
    assert not project.recorded_call()


def test_each_job_has_a_token_that_only_its_nodes_get(slurm, project):
    # Slurm runs this before each task, in the task's environment.
    prolog = project.write("../prolog", f'#!/bin/sh\necho "$REPRO_JOB_TOKEN" >>{project.home}/tokens\n')
    prolog.chmod(0o755)
    script_with(project, RECORDER, f"env; {project.bin}/torchrun t.py")
    export = f"--export=HOME,PATH,SLURM_TASK_PROLOG={prolog}"
    outputs = [succeeded(slurm.run(project, *SUBMIT, export, "--wait", "train.sh")).stdout for _ in range(2)]
    first, same, second, same_as_second = (project.home / "tokens").read_text().split()
    assert first == same != second == same_as_second and len(first) >= 32
    kept = all_stored(project.path)
    assert not re.search(f"{first}|{second}|REPRO_JOB_TOKEN", "".join([*kept, *outputs, str(project.recorded_call())]))


@pytest.mark.parametrize("token", [None, "of-the-user"])
def test_nodes_started_by_hand_are_checked_with_or_without_a_token(slurm, project, token):
    script_with(project, RECORDER, "torchrun t.py --lr 0.$SLURM_NODEID")
    done = slurm.run(project, "srun", "-N2", *REPRO, "node", "train.sh", env={"REPRO_JOB_TOKEN": token})
    assert_refused(done, "--lr differs")
    assert done.stderr.count("REPRO_JOB_TOKEN is not set") == (0 if token else 1)


def test_nodes_with_different_tokens_do_not_hear_each_other(slurm, project):
    script_with(project, RECORDER)
    own_token = ("bash", "-c", 'REPRO_JOB_TOKEN=of-node-$SLURM_NODEID exec "$@"', "bash")
    done = slurm.run(project, "srun", "-N2", *own_token, *REPRO, "node", "--node-check-timeout", "3", "train.sh")
    assert_refused(done, "n2 did not reach its launch", "cannot reach node 0")
    assert not project.recorded_call()


@pytest.mark.parametrize("target", [("--nodes", "2", "torchrun", "t.py", "--lr", "1"), ("train.sh",)])
def test_a_plain_command_and_a_script_with_sbatch_lines_run_on_two_nodes(slurm, project, target):
    launcher = "import os, sys; open('argv' + os.environ['SLURM_NODEID'], 'w').write(' '.join(sys.argv[1:]))"
    script_with(project, launcher, "#!/bin/bash\n#SBATCH --nodes=2\ntorchrun t.py --lr 1")
    succeeded(slurm.run(project, *REPRO, "submit", "slurm", "--wait", *target))
    for rank in (0, 1):
        wanted = rf"--nnodes=2 --node_rank={rank} --master_addr=n1 --master_port=\d+ t.py --lr 1"
        assert re.fullmatch(wanted, (project.path / f"argv{rank}").read_text())


def running(slurm, project, *options):
    script_with(project, WAITS)
    process = slurm.start(project, *SUBMIT, *options, "--wait", "train.sh")
    wait_until(lambda: sum(bool(path.read_text()) for path in project.path.glob("pid?")) == 2)
    return process


def assert_none_left(slurm, project):
    wait_until(lambda: not slurm.run(project, "pgrep", "-f", f"repro nod[e]|{project.bin}/torchru[n]").stdout)


@pytest.mark.parametrize("status", [7, 137])
def test_one_failed_or_killed_node_ends_the_job_with_its_status(slurm, project, status):
    process = running(slurm, project)
    project.write("fail") if status == 7 else slurm.run(project, "bash", "-c", "kill -KILL $(cat pid1)")
    assert_refused(finish(process), status=status)
    assert_none_left(slurm, project)
    assert (newest(slurm, project)[0]["status"], newest(slurm, project)[0]["exit_status"]) == ("failed", status)


def test_a_cancel_lets_the_trainer_save_and_leaves_no_process(slurm, project):
    process = running(slurm, project)
    succeeded(slurm.run(project, *REPRO, "cancel", "last"))
    assert_refused(finish(process), "cancelled", status=143)
    assert_none_left(slurm, project)
    assert len(list(project.path.glob("saved?"))) == 2 and newest(slurm, project)[0]["status"] == "cancelled"


def test_a_requeue_reaches_the_trainer_as_a_signal_and_the_job_starts_again(slurm, project):
    process = running(slurm, project, "--requeue")
    job = newest(slurm, project)[0]["scheduler"]["job"]
    project.program("torchrun", RECORDER)
    succeeded(slurm.run(project, "scontrol", "requeue", job))
    # Slurm would otherwise hold it for two minutes.
    wait_until(lambda: "PENDING" in slurm.run(project, "scontrol", "show", "job", job).stdout)
    succeeded(slurm.run(project, "scontrol", "update", f"JobId={job}", "StartTime=now"))
    succeeded(finish(process, 120))
    assert len(list(project.path.glob("saved?"))) == 2
    assert float(project.recorded_call()["env"]["REPRO_RESUME_SINCE"]) > 0
    assert [run["status"] for run in newest(slurm, project)] == ["succeeded", "stopped"]


def test_a_waiting_job_is_listed_and_cancelled_by_slurms_id(slurm, project):
    job = succeeded(slurm.run(project, *SUBMIT, "--hold", "zipformer")).stdout.split()[3].rstrip(",")
    assert newest(slurm, project)[0]["status"] == "submitted"
    succeeded(slurm.run(project, *REPRO, "cancel", job))
    assert "CANCELLED" in slurm.run(project, "scontrol", "show", "job", job).stdout


def test_a_job_is_lost_only_when_slurm_says_that_it_has_none(slurm, project):
    project.program("sbatch", "print(999999)")
    succeeded(slurm.run(project, *SUBMIT, "zipformer"))
    failing = project.program("scontrol", "raise SystemExit('Unable to contact slurm controller')")
    assert newest(slurm, project)[0]["status"] == "submitted"
    failing.unlink()
    assert newest(slurm, project)[0]["status"] == "lost"


def test_a_rejected_job_gives_slurms_own_reason(slurm, project):
    assert_refused(slurm.run(project, *SUBMIT, "--partition", "absent", "zipformer"), "invalid partition")
    assert newest(slurm, project) == []


@pytest.mark.parametrize("choice", ["warn", "fail"])
def test_a_job_says_what_changed_in_the_queue_and_its_code_can_be_restored(slurm, project, choice):
    project.write("model.py", "A = 1"), project.write("train.sh", "cat model.py")
    options = ("--hold", "--name", "held", *["--if-changed", "fail"] * (choice == "fail"))
    job = succeeded(slurm.run(project, *SUBMIT, *options, "train.sh")).stdout.split()[3].rstrip(",")
    project.write("model.py", "A = 2")
    succeeded(slurm.run(project, "scontrol", "release", job))
    wait_until(lambda: newest(slurm, project)[0]["status"] in ("succeeded", "failed"))
    log = (project.path / f"slurm-{job}.out").read_text()
    assert "1 file changed after the job was submitted: model.py" in log
    assert ("A = 2" in log, shown(project)["status"]) == (
        (True, "succeeded") if choice == "warn" else (False, "failed")
    )
    succeeded(project.repro("restore", re.search(r"`repro restore (\S+) DIR`", log)[1], "../then"))
    assert (project.home / "then/model.py").read_text() == "A = 1" and shown(project, "held")


def test_typed_options_win_over_the_variables_and_a_gpu_may_have_a_type(slurm, project):
    script_with(project, RECORDER)
    variables = {"SBATCH_PARTITION": "none", "SBATCH_GPUS_PER_NODE": "9", "SBATCH_JOB_NAME": "kept", "SBATCH_WAIT": "1"}
    succeeded(slurm.run(project, *SUBMIT[:-1], "1", "--wait", "-pmain", "--gpus=a100:2", "train.sh", env=variables))
    call = project.recorded_call()
    assert (call["env"]["SLURM_JOB_NAME"], call["argv"][4]) == ("kept", "--nproc_per_node=2")
    assert_refused(slurm.run(project, *SUBMIT, "--gpus=h100:1", "train.sh"), "sbatch failed")


def test_a_signal_to_the_batch_shell_reaches_the_trainer(slurm, project):
    script_with(project, WAITS.replace("SIGTERM", "SIGUSR1").replace("exit(143)", "exit(0)"))
    process = slurm.start(project, *SUBMIT, "--wait", "--signal=B:USR1@90", "train.sh")
    wait_until(lambda: len(list(project.path.glob("pid*"))) == 2)
    job = newest(slurm, project)[0]["scheduler"]["job"]
    succeeded(slurm.run(project, "scancel", "--batch", "--signal=USR1", job))
    succeeded(finish(process))
    assert sorted(path.name for path in project.path.glob("saved*")) == ["saved0", "saved1"]
    for typed, written in (("B:TERM@9", "TERM@9"), ("R:SIGUSR2", "RB:SIGUSR2")):
        script = project.repro(*SUBMIT[3:], "--dry-run", f"--signal={typed}", "train.sh").stdout
        assert f"#SBATCH --signal={written}\n" in script


def test_two_ascend_jobs_on_one_node_get_different_chips(slurm, project):
    waits = """import glob, os, time
open(f"job{os.environ['SLURM_JOB_ID']}", "w").write(os.environ["ASCEND_RT_VISIBLE_DEVICES"])
while len(glob.glob("job*")) < 2:
    time.sleep(0.05)"""
    script_with(project, waits)
    jobs = [slurm.start(project, *SUBMIT[:-1], "1", "-wn1", "--wait", "--npus=1", "train.sh") for _ in range(2)]
    [succeeded(finish(job, 60)) for job in jobs]
    assert sorted(path.read_text() for path in project.path.glob("job*")) == ["0", "1"]


@pytest.mark.cpu
def test_lightning_starts_its_own_ranks(slurm, project):
    need_package("lightning")
    source = LIGHTNING.replace('accelerator="cpu"', 'accelerator="cpu", devices=2')
    project.write("train.py", f"{source}open(f'rank{{trainer.global_rank}}of{{trainer.world_size}}', 'w')")
    succeeded(slurm.run(project, *SUBMIT[:-1], "1", "--wait", sys.executable, "train.py", 0, 1))
    assert sorted(path.name for path in project.path.glob("rank*")) == ["rank0of2", "rank1of2"]


@pytest.mark.cpu
def test_one_process_leads_the_tests_of_a_recipe_on_two_nodes(slurm, project):
    need_package("torch")
    done = succeeded(slurm.run(project, *SUBMIT, "--wait", "test", "zipformer", "--smoke"))
    assert re.findall(r"(?m)^(\w+) +PASSED", done.stdout) == ["launch", "trains", "repeats", "resumes"]
    assert "on 2 ranks" in done.stdout


@pytest.mark.cpu
def test_a_state_that_only_one_node_does_not_restore_is_named_with_its_rank(slurm, project):
    need_package("torch")
    project.write("train.py", OWN_LOOP)
    launch = (
        f"{os.path.dirname(sys.executable)}/torchrun",
        "train.py",
        "--output_dir=out",
        "--dropout=0.1",
        "--batch=4",
    )
    test = ("test", "--only=resumes", "--resume-args=--init {checkpoint}")
    done = slurm.run(project, *SUBMIT, "--wait", *test, *launch, "--fault", "rng of rank 1")
    assert done.returncode == 1 and re.search(r"resumes +FAILED +after the resume.* rank 1", done.stdout), done.stdout


def test_a_test_on_each_node_is_refused(slurm, project):
    project.write("t.py")
    done = slurm.run(project, "srun", "--nodes=2", *REPRO, "test", sys.executable, "t.py")
    assert_refused(done, "each would decide alone", status=2)

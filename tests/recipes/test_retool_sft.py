import pytest

from tests.support.project import RETOOL, assert_refused, succeeded

pytestmark = pytest.mark.npu
LOG = "log/sft_run_log/multiturn-sft-qwen-3-4b-instruct.log"


def test_the_log_folder_is_made_and_a_crash_shows(project):
    project.checkout("retool-sft", "import sys; print('boom', file=sys.stderr); sys.exit(7)")
    done = project.repro(*RETOOL)
    assert (done.returncode, done.stdout) == (7, "boom\n")
    assert (project.path / LOG).read_text() == "boom\n"


def test_the_env_script_is_sourced_before_the_exports(project):
    project.checkout("retool-sft")
    script = project.write(
        "my env.sh", "export SEEN=$ASCEND_HOME_PATH HCCL_EXEC_TIMEOUT=1 PYTHONPATH=/cann:$PYTHONPATH\r\n"
    )
    succeeded(project.repro("retool-sft", "--ascend-env", script))
    env = project.recorded_call()["env"]
    assert (env["SEEN"], env["HCCL_EXEC_TIMEOUT"], env["PYTHONPATH"]) == (
        "/usr/local/Ascend/ascend-toolkit",
        "360",
        "/cann:",
    )


@pytest.mark.parametrize("recipe", ["retool-sft", "deepseek-ocr2"])
def test_a_missing_env_script_stops_a_run_but_not_a_dry_run(project, recipe):
    project.checkout(recipe)
    assert_refused(project.repro(recipe, "--ascend-env", "absent.sh"), "absent.sh is missing", "--ascend-env none")
    assert not project.recorded_call()
    assert "warning" in succeeded(project.repro(recipe, "--ascend-env", "absent.sh", "--dry-run")).stderr


def test_a_failing_env_script_is_reported(project):
    project.write("env.sh", "false")
    assert "ended with status 1" in project.plan("retool-sft", "--ascend-env", "env.sh")["warnings"][0]


def test_a_loaded_cann_keeps_its_home(project):
    assert "ASCEND_HOME_PATH" not in project.launch(*RETOOL, env={"ASCEND_HOME_PATH": "/opt/cann"})["env"]


@pytest.mark.parametrize("env", [{"ASCEND_RT_VISIBLE_DEVICES": "4,5,6,7"}, {"ASCEND_VISIBLE_DEVICES": "8-10,12"}])
def test_visible_devices_win_and_set_the_process_count(project, env):
    launch = project.launch(*RETOOL, env=env)
    assert "ASCEND_RT_VISIBLE_DEVICES" not in launch["env"]
    assert "--nproc_per_node=4" in launch["argv"]


def test_rank_and_master_are_passed_on_only_for_several_nodes(project):
    place = ["--master-addr", "node-a", "--master-port", "1234", "--node-rank"]
    assert project.launch(*RETOOL, *place, "0")["argv"] == project.launch(*RETOOL)["argv"]
    launch = project.launch(*RETOOL, *place, "1", "--nnodes", "2")
    assert launch["argv"][1:7] == [
        "--nnodes=2",
        "--nproc_per_node=16",
        "--node_rank=1",
        "--master_addr=node-a",
        "--master_port=1234",
        "-m",
    ]
    assert launch["log"].endswith("instruct.node1.log")


def test_several_nodes_need_a_master(project):
    assert_refused(project.repro(*RETOOL, "--nnodes", "2", "--dry-run"), "Please set --master-addr")
    launch = project.launch(*RETOOL, "--nnodes", "2", env={"PET_MASTER_ADDR": "a", "PET_NODE_RANK": "1"})
    assert launch["argv"][3] == "-m"


def test_a_checkpoint_that_verl_would_resume_is_reported(project):
    project.write("checkpoint/trial/latest_checkpointed_iteration.txt", "186")
    args = (*RETOOL, "--experiment-name", "trial")
    assert "trains no step" in project.plan(*args)["warnings"][0]
    assert project.plan(*args, "--", "trainer.resume_mode=disable")["warnings"] == []


def test_device_retargets_verl(project):
    launch = project.launch("retool-sft", "--device", "cuda", env={"CUDA_VISIBLE_DEVICES": "0,1"})
    assert {"trainer.device=cuda", "--nproc_per_node=2", "ulysses_sequence_parallel_size=1"} <= set(launch["argv"])
    assert not [name for name in launch["env"] if name.startswith(("ASCEND", "HCCL"))]


def test_verl_is_found_by_the_launchers_python(project):
    project.program("torchrun", "")
    assert project.plan(*RETOOL)["blockers"]
    for name in ("__init__.py", "trainer/fsdp_sft_trainer.py"):
        project.write(f"elsewhere/verl/{name}", "raise SystemExit('never imported')")
    assert project.plan(*RETOOL, env={"PYTHONPATH": project.path / "elsewhere"})["blockers"] == []


def test_too_few_processes_for_sequence_parallelism_are_reported(project):
    two = {"ASCEND_RT_VISIBLE_DEVICES": "0,1"}
    assert "a multiple of 4 processes, and gets 2" in project.plan(*RETOOL, env=two)["warnings"][0]
    assert project.plan(*RETOOL, "--", "ulysses_sequence_parallel_size=2", env=two)["warnings"] == []

import pytest

from tests.support.project import ZIPFORMER, assert_refused, step, succeeded, value_of

GPUS = {"CUDA_VISIBLE_DEVICES": "0,1"}


@pytest.mark.parametrize(
    ("devices", "count"), [("0,1,", "2"), ("0, 1", "2"), ("GPU-8f1c,MIG-a/1/0,GPU-77", "3"), ("2,-1,3", "1")]
)
def test_gpus_are_counted_as_cuda_does(project, devices, count):
    assert (
        value_of(project.launch(*ZIPFORMER, env={"CUDA_VISIBLE_DEVICES": devices})["argv"], "--nproc_per_node") == count
    )


@pytest.mark.parametrize("devices", ["-1", "all", "0,0", ",", '";open("ran","w");"'])
def test_a_list_without_usable_gpus_is_refused(project, devices):
    project.checkout("zipformer")
    assert_refused(project.repro(*ZIPFORMER, env={"CUDA_VISIBLE_DEVICES": devices}), f"CUDA_VISIBLE_DEVICES={devices}")
    assert not project.recorded_call()
    assert not (project.path / "ran").exists()


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["--node-rank", "9", "--num-nodes", "2"], "ranks run from 0 to 1"),
        (["--master-port", "99999"], "from 1 to 65535"),
        (["--num-nodes", "0"], "--num-nodes must be a whole number from 1"),
        (["--node-rank", "-1"], "--node-rank must be"),
        (["--master-addr", "a b"], "host name"),
        (["--master-addr", "node-a:1234"], "--master-port"),
    ],
)
def test_values_that_would_hang_torchrun_are_refused(project, args, cause):
    assert_refused(project.repro(*ZIPFORMER, *args, env=GPUS), cause)


def test_help_gives_the_options_and_defaults(project):
    assert "Number of nodes in the job (default: 4)" in succeeded(project.repro("zipformer", "--help")).stdout


def test_resuming_needs_no_edit(project):
    assert value_of(project.launch(*ZIPFORMER, "--start-epoch", "5", env=GPUS)["argv"], "--start-epoch") == "5"


def test_devices_can_come_from_env_option(project):
    launch = project.launch(*ZIPFORMER, "--env", "CUDA_VISIBLE_DEVICES=4,5,6", env=GPUS)
    assert value_of(launch["argv"], "--nproc_per_node") == "3"
    assert launch["env"]["CUDA_VISIBLE_DEVICES"] == "4,5,6"


@pytest.mark.parametrize(
    ("args", "env", "is_set"),
    [
        (["--start-epoch", "3"], {}, True),
        (["--", "--start-batch", "4000"], {}, True),
        ([], {}, False),
        (["--start-epoch", "3"], {"TORCH_FORCE_WEIGHTS_ONLY_LOAD": "1"}, False),
        (["--start-epoch", "3", "--smoke"], {}, False),
    ],
)
def test_only_a_resume_turns_safe_loading_off(project, args, env, is_set):
    plan = project.plan(*ZIPFORMER, *args, env={**GPUS, **env})
    assert ("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD" in step(plan, "launch")["env"]) == is_set
    assert ("can run code as it loads" in str(plan)) == is_set


def test_a_checkout_whose_trainer_lacks_the_scripts_flags(project):
    project.checkout("zipformer")
    project.write("zipformer/pretrain.py", "from data import Data\nparser.add_argument('--num-epochs')")
    assert_refused(project.repro(*ZIPFORMER, env=GPUS), "--use-multi-node or --quadratic-duration", "pull/1745/head")
    project.write("zipformer/data.py", "add('--use-multi-node'), add('--quadratic-duration')")
    succeeded(project.repro(*ZIPFORMER, env=GPUS))

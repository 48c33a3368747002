import sys

import pytest

from repro.recipes import RECIPES
from tests.support.project import OCR, PLAIN_CONFIG, RETOOL, ZIPFORMER, assert_refused, succeeded, value_of
from tests.support.runs import shown

GPUS = {"CUDA_VISIBLE_DEVICES": "0"}
CALLS = {
    "zipformer": ZIPFORMER,
    "retool-sft": RETOOL,
    "deepseek-ocr2": OCR,
    "pglbox": ("pglbox", "--dependency-url", "none"),
}
every_recipe = pytest.mark.parametrize("recipe", RECIPES)


@every_recipe
def test_a_missing_trainer_stops_a_run_but_not_a_dry_run(project, recipe):
    project.config(PLAIN_CONFIG)
    assert_refused(project.repro(*CALLS[recipe], env=GPUS), "--workdir", "--smoke")
    assert "--workdir" in succeeded(project.repro(*CALLS[recipe], "--dry-run", env=GPUS)).stderr
    assert [path.name for path in project.path.iterdir()] == ["models"]


@every_recipe
def test_a_run_does_what_the_dry_run_prints(project, recipe):
    project.checkout(recipe)
    project.write("data/mine")
    args, given = (
        (*CALLS[recipe], "--env", "NCCL_DEBUG=WARN", "--env", "HCCL_EXEC_TIMEOUT=1"),
        {**GPUS, "PYTHONPATH": "/x"},
    )
    launch = project.launch(*args, env=given)
    succeeded(project.repro(*args, env=given))
    expected = {name: value for name, value in {**project.env, **given, **launch["env"]}.items() if value is not None}
    expected["REPRO_RUN_ID"] = shown(project)["id"]
    assert project.recorded_call() == {"argv": launch["argv"][1:], "env": expected, "cwd": launch["cwd"]}
    assert (expected["NCCL_DEBUG"], expected["HCCL_EXEC_TIMEOUT"]) == ("WARN", "1")


@every_recipe
def test_a_dry_run_imports_no_framework(project, recipe):
    project.config(PLAIN_CONFIG)
    done = succeeded(
        project.run(sys.executable, "-X", "importtime", "-m", "repro", *CALLS[recipe], "--dry-run", env=GPUS)
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "repro.plan" in imported
    assert not imported & {"torch", "paddle", "numpy", "ssl", "repro.run"}


def test_no_check_launches_anyway(project):
    project.checkout("retool-sft")
    succeeded(project.repro(*OCR, "--no-check"))
    assert project.recorded_call()


@pytest.mark.parametrize("spelling", [["--gbs", "16"], ["--gbs=16"], ["--GBS", "16"], ["--gbs", "4", "--gbs", "16"]])
def test_option_spellings(project, spelling):
    assert value_of(project.launch(*OCR, *spelling)["argv"], "--global-batch-size") == "16"


@pytest.mark.parametrize(
    ("args", "phrase"),
    [
        (["--nnode", "2"], "invalid option --nnode; did you mean --nnodes?"),
        (["--lr", "1"], "go after `--`"),
        (["--gbs"], "option --gbs needs a value"),
        (["--gbs", "--nnodes", "1"], "option --gbs needs a value"),
        (["--gbs", ""], "Please set --gbs"),
        (["--gbs", "8.5"], "whole number"),
        (["stray", "--gbs", "16"], "unexpected argument 'stray'"),
        (["--config", "model.yaml"], "--config-file"),
        (["--config", "absent.sh"], "missing config 'absent.sh'"),
        (["--env", "A"], "NAME=VALUE"),
        (["--format", "xml"], "text, json or shell"),
        (["--device", "tpu"], "auto, cpu, cuda or npu"),
        (["--device", "cpu"], "needs --smoke"),
        (["--workdir", "absent"], "not a folder"),
        (["--smoke=perhaps"], 'expected "true" or "false"'),
    ],
)
def test_a_wrong_call_names_its_cause(project, args, phrase):
    assert_refused(project.repro(*OCR, "--dry-run", *args), phrase)


def test_a_config_file_sets_options_and_exports(project):
    project.write(
        "job.sh",
        "\ufeffGBS=$((GBS * 4))\r\nnnodes=2\r\nMASTER_PORT=1\r\nexport HCCL_SOCKET_IFNAME=eth1\r\nSAVE_PAHT=x\r\n",
    )
    args = (*OCR, "--master-port", "2", "--config", "job.sh")
    launch = project.launch(*args)
    assert [value_of(launch["argv"], flag) for flag in ("--global-batch-size", "--nnodes", "--master_port")] == [
        "32",
        "2",
        "2",
    ]
    assert launch["env"]["HCCL_SOCKET_IFNAME"] == "eth1"
    assert (
        "SAVE_PAHT, which is neither an option nor exported; did you mean save_path?"
        in project.repro(*args, "--dry-run").stderr
    )


def test_derived_defaults_follow_a_config_file(project):
    project.write("job.sh", "experiment_name=b")
    assert "trainer.default_local_dir=checkpoint/b" in project.launch(*RETOOL, "--config", "job.sh")["argv"]


def test_values_are_never_evaluated(project):
    project.write("job.sh")
    value = "$(touch ran) `touch ran` *"
    assert value_of(project.launch(*OCR, "--config", "job.sh", "--data-dir", value)["argv"], "--data-dir") == value
    assert not (project.path / "ran").exists()


def test_an_option_may_name_a_variable_of_the_environment(project):
    assert project.launch(*ZIPFORMER, "--CUDA_VISIBLE_DEVICES", "2,3", env=GPUS)["env"]["CUDA_VISIBLE_DEVICES"] == "2,3"


def test_the_top_level_lists_the_recipes(project):
    assert all(name in succeeded(project.repro("--help")).stdout for name in RECIPES)
    assert_refused(project.repro("zipfromer"), "unknown command", "zipformer")


def test_a_config_file_cannot_lose_a_setting_in_silence(project):
    project.write("job.sh", "export HCCL_CONNECT_TIMEOUT=7200")
    assert "only --env overrides" in project.plan(*RETOOL, "--config", "job.sh")["warnings"][0]
    project.write("job.sh", "smoke=true")
    assert_refused(project.repro(*RETOOL, "--config", "job.sh", "--dry-run"), "only the command line")

"""Faults of this machine, and the checks before a launch."""

import json
import os
import socket
import sys

import pytest

from repro.check import files, host
from repro.launch.job import Job
from tests.support.checking import codes, findings_of
from tests.support.project import LEGACY, OCR, RECORDER, RETOOL, ZIPFORMER, assert_refused, succeeded
from tests.support.tools import need_package, upstream

pytestmark = pytest.mark.usefixtures("sandbox")
SFT = f"{sys.executable} t.py model.partial_pretrain=org/name data.multiturn.enable=true data.train_files=t.parquet"


def machine_findings(project, script, **details):
    project.write("t.py"), project.write("train.sh", script)
    project.write("../bin/torchrun", "#!/bin/sh").chmod(0o755)
    return findings_of(project, "train.sh", **details)


def write_parquet(project, name, rows, column="messages"):
    need_package("pyarrow")
    import pyarrow as pa
    import pyarrow.parquet as pq

    pq.write_table(pa.table({column: list(range(rows))}), project.path / name)


@pytest.mark.parametrize(
    ("expected", "script"),
    [
        ("missing-trainer", "torchrun absent.py"),
        ("missing-trainer", "deepspeed t.py"),
        ("missing-trainer", f"{sys.executable} -m json.absent"),
        ("missing-input", "torchrun t.py --train_file data/train.jsonl"),
        ("missing-input", "torchrun t.py model.path=./models/a"),
        ("missing-input", "torchrun t.py 'data.train_files=[t.py, ~/b.parquet]'"),
        ("output-not-writable", "torchrun t.py --output_dir t.py/out"),
        ("output-not-writable", "torchrun t.py --save /proc/out"),
        (None, "torchrun t.py --model Qwen/Qwen3-4B --output_dir new/out --load ./new/ --save ./new"),
        (None, "set -e; echo {} > made.json; torchrun t.py --data_path ./made.json"),
    ],
)
def test_paths(project, expected, script):
    """What only a flag's name suggests of an unknown trainer is a warning."""
    severity = "error" if expected == "missing-trainer" else "warning"
    found = [(finding["code"], finding["severity"]) for finding in machine_findings(project, script)]
    assert found == [(expected, severity)] * bool(expected)


@pytest.mark.parametrize(
    ("expected", "arguments"),
    [
        ("missing-input", "--train_file data/train.jsonl"),
        ("missing-input", "--model_name_or_path ./models/a"),
        ("output-not-writable", "--output_dir /proc/out"),
    ],
)
def test_the_paths_of_a_known_trainer(project, expected, arguments):
    project.write("sft.py", "from transformers import TrainingArguments")
    (finding,) = machine_findings(project, f"torchrun sft.py {arguments}")
    assert (finding["code"], finding["severity"]) == (expected, "error")


def test_what_a_download_may_bring_is_only_a_warning(project):
    (finding,) = machine_findings(project, "wget $URL; torchrun t.py --data_path a.json")
    assert (finding["code"], finding["severity"]) == ("missing-input", "warning")


def test_a_taken_port(project):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        script = f"torchrun --master_port {listener.getsockname()[1]} t.py"
        assert codes(machine_findings(project, script)) == ["port-taken"]
        assert "port-taken" not in codes(
            machine_findings(project, script.replace("t.py", "--nnodes 2 --node_rank 1 t.py"))
        )
    assert machine_findings(project, script) == []


@pytest.mark.parametrize(("environ", "severity"), [({}, "error"), ({"JOB_COMPLETION_INDEX": "1"}, "warning")])
def test_a_master_that_does_not_resolve(monkeypatch, environ, severity):
    def fail(*_):
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", fail)
    (finding,) = host.unknown_master(Job(["torchrun", "--nnodes=2", "--master_addr=node-a", "t.py"], environ))
    assert (finding.code, finding.severity) == ("unknown-master", severity)


@pytest.mark.parametrize(
    ("devices", "before_launch", "severities"),
    [
        (["nvidia0", "nvidiactl", "nvidia-uvm"], True, ["error"]),
        (["davinci2", "davinci5", "davinci_manager"], True, []),
        ([], False, ["error"]),
        ([], True, ["warning"]),
    ],
)
def test_fewer_devices_than_processes(project, devices, before_launch, severities):
    for name in devices:
        project.write(f"dev/{name}")
    job = Job(["torchrun", "--nproc_per_node=2", "t.py"], {"CUDA_VISIBLE_DEVICES": "0,1"})
    assert [finding.severity for finding in host.too_few_devices(job, before_launch, project.path)] == severities


def test_a_nearly_full_disk(project, monkeypatch):
    job = Job(["python", "t.py", "--output_dir", "out"], {"PWD": str(project.path)})
    monkeypatch.setattr(files, "LEAST_FREE_BYTES", 1 << 62)
    assert [finding.code for finding in files.output_faults(job)] == ["disk-full"]


def test_a_framework_that_does_not_import(project):
    project.write("train.py", "import torch"), project.write("torch/__init__.py", "raise ImportError('libhccl.so')")
    (finding,) = machine_findings(project, f"{sys.executable} train.py")
    assert finding["code"] == "framework-broken" and "libhccl.so" in finding["message"]


@pytest.mark.parametrize(
    ("expected", "column", "more"),
    [
        ([], "messages", "data.train_batch_size=8"),
        (["too-few-rows"], "messages", "data.train_batch_size=9"),
        (["too-few-rows"], "messages", "data.val_files=t.parquet data.micro_batch_size_per_gpu=9"),
        (["wrong-columns"], "chat", ""),
        ([], "chat", "data.multiturn.messages_key=chat"),
    ],
)
def test_rows_and_columns(project, expected, column, more):
    write_parquet(project, "t.parquet", 8, column)
    assert codes(machine_findings(project, f"{SFT} {more}")) == expected


def test_json_lines_with_the_wrong_keys(project):
    project.write("finetune_ocr2.py"), project.write("d.jsonl", '\ufeff{"text": 1}\r\n')
    script = "torchrun finetune_ocr2.py --data-path d.jsonl --global-batch-size 8"
    assert codes(machine_findings(project, script)) == ["wrong-columns", "too-few-rows"]


@pytest.mark.parametrize(
    ("is_finished", "script"),
    [
        (True, f"{SFT} trainer.default_local_dir=out data.train_batch_size=4 trainer.total_epochs=3"),
        (False, f"{SFT} trainer.default_local_dir=out data.train_batch_size=4 trainer.total_epochs=4"),
        (False, f"{SFT} trainer.default_local_dir=out trainer.total_training_steps=6 trainer.resume_mode=disable"),
        (True, "torchrun t.py --load out --train-iters 6"),
        (False, "torchrun t.py --load out --train-iters 6 --finetune"),
        (True, "torchrun t.py --resume_from_checkpoint out --max_steps 6"),
        (True, "torchrun t.py --exp-dir out --start-epoch 21 --num-epochs 20"),
    ],
)
def test_a_finished_checkpoint(project, is_finished, script):
    write_parquet(project, "t.parquet", 9)
    (
        project.write("out/latest_checkpointed_iteration.txt", "6"),
        project.write("out/trainer_state.json", '{"global_step": 6}'),
    )
    assert codes(machine_findings(project, script)) == ["nothing-to-train"] * is_finished


def test_a_key_that_the_installed_verl_lacks(project):
    need_package("hydra")
    script = (
        f"{sys.executable} -m verl.trainer.sft_trainer optim.lr=1 optim.weight_decy=0 +mine=1 model.partial_pretrain=a"
    )
    os.symlink(upstream("verl-0.9.1") / "verl", project.path / "verl")
    # In place of the real torch, which takes seconds to import.
    project.write("torch.py")
    findings = machine_findings(project, f"{script} data.train_files=t.py model.path=org/name")
    assert codes(findings) == ["unknown-key"] * 2
    assert findings[0]["fix"] == "did you mean optim.weight_decay?"


def test_a_recipe_names_what_this_machine_lacks(project):
    assert {"missing-trainer", "missing-input", "missing-requirement"} <= set(
        codes(findings_of(project, "deepseek-ocr2"))
    )
    assert findings_of(project, "--static", "deepseek-ocr2") == []


@pytest.mark.parametrize(("recipe", "fault"), [(OCR, ["--gbs", "12"]), (RETOOL, ["--nproc-per-node", "6"])])
def test_an_error_stops_a_recipe_before_its_trainer(project, recipe, fault):
    project.checkout(recipe[0])
    assert_refused(project.repro(*recipe, *fault), "[batch-size]", "--no-check")
    assert not project.recorded_call()
    succeeded(project.repro(*recipe, *fault, "--no-check"))
    assert project.recorded_call()


def test_two_nodes_on_loopback_get_a_warning_and_run(project):
    project.checkout("zipformer")
    environ = {"CUDA_VISIBLE_DEVICES": "0,1", "REPRO_PYTHON": sys.executable}
    done = succeeded(
        project.run(LEGACY / "run_multi_node_multi_gpu.sh", *ZIPFORMER[1:], "--num-nodes", "2", env=environ)
    )
    assert "[loopback-master]" in done.stderr and project.recorded_call()


@pytest.mark.parametrize(
    "script", ["torchrun --nnodes 2 --node_rank 2 t.py | cat", "torchrun t.py \\ \n --a 1", "torchrun t.py --a 1\r\n"]
)
def test_an_error_stops_a_scripts_launch(project, script):
    project.program("torchrun", RECORDER), project.write("t.py"), project.write("train.sh", script)
    assert_refused(project.repro("run", "train.sh"), "error: train.sh:1: ", "--no-check")
    assert not project.recorded_call()
    project.repro("run", "--no-check", "train.sh")
    assert project.recorded_call()


def test_a_launch_is_checked_when_its_turn_comes(project):
    project.program("torchrun", RECORDER), project.write("t.py")
    project.write(
        "train.sh", "echo {} > d.json\ntorchrun --node_rank 1 t.py --data d.json # repro: ignore=rank-out-of-range"
    )
    assert succeeded(project.repro("run", "train.sh")).stderr.count("repro: error") == 0
    assert json.dumps(project.recorded_call()["argv"]).endswith('"d.json"]')

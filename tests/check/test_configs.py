"""Rules for configs, and the usual rules for a setting that comes from one."""

import json
import shlex

import pytest

from repro.check.launch import static_faults
from repro.check.machine import machine_faults
from repro.launch.job import Job
from tests.support.checking import codes, findings_of, static_findings
from tests.support.project import assert_refused, succeeded

KNOWN = "from transformers import TrainingArguments"
DEEPSPEED = "deepspeed --num_gpus 2 sft.py --deepspeed ds.json --per_device_train_batch_size 2"
ACCELERATE = "env CUDA_VISIBLE_DEVICES=0,1 accelerate launch --config_file a.yaml"


def faults(project, line, files, rules=lambda job: static_faults(job, job.environ)):
    for name, text in {"t.py": "", "sft.py": KNOWN, **files}.items():
        project.write(name, text if isinstance(text, str | bytes) else json.dumps(text, indent=1))
    job = Job(shlex.split(line), {"PWD": str(project.path)})
    return [(one.code, one.severity, one.file and one.file.rpartition("/")[2], one.line) for one in rules(job)]


@pytest.mark.parametrize(
    ("name", "text", "code", "severity", "line"),
    [
        ("c.yaml", "a: 1\nb: [1", "config-syntax", "error", 2),
        ("c.yaml", "a:\n\tb: 1", "config-syntax", "error", 2),
        ("c.yaml", "a: 1\t# why", "config-syntax", "error", 1),
        ("c.yaml", "a: 1\nb: *absent", "config-syntax", "error", 2),
        ("c.yaml", "a: 1\nb: \x01", "config-syntax", "error", 2),
        ("c.yaml", "a: 1".encode("utf-16"), "config-syntax", "error", 1),
        ("c.yaml", "{% if a %}\nb: 1\n{% endif %}", "config-syntax", "warning", 1),
        ("c.json", '{"a": 1\n"b": 2}', "config-syntax", "error", 2),
        ("c.json", '{"a": 1 // why\n}', "config-syntax", "warning", 1),
        ("c.json", '\ufeff{"a": 1}', "config-syntax", "warning", 1),
        ("c.toml", "a = 1\nb = ", "config-syntax", "error", 2),
        ("c.yaml", "a:\n- b: 1\n  'b': 2", "config-duplicate-key", "warning", 3),
        ("c.json", '{"a": {"b": "x\\":",\n"b": 2}}', "config-duplicate-key", "warning", 2),
        ("c.toml", "[a]\nb = 1\nb = 2", "config-duplicate-key", "error", 3),
        ("c.yaml", "optim:\n  lr: 7e-6", "config-number-as-text", "warning", 2),
        ("c.yaml", "tokens: 1.5e9", "config-number-as-text", "warning", 1),
        ("c.yaml", "rates: [0.1, 1E-3]", "config-number-as-text", "warning", 1),
    ],
)
def test_a_fault_of_the_file(project, name, text, code, severity, line):
    assert faults(project, f"python t.py --config {name}", {name: text}) == [(code, severity, name, line)]


@pytest.mark.parametrize(
    ("line", "files"),
    [
        ("python t.py c.yaml", {"c.yaml": "a: &a {b: 1}\nc: {<<: *a, b: 2}\nd: {b: 1}\nlr: 7.0e-6\nid: '7e-6'"}),
        ("python t.py c.yaml", {"c.yaml": "a: 1\n---\na: 2\nprompt: '{{ text }} <your name>'\nrun_name: 1e5"}),
        ("python t.py c.yaml", {"c.yaml": "lr: 7e-6", "t.py": "from omegaconf import OmegaConf"}),
        ("llamafactory-cli train c.yaml", {"c.yaml": "lr: 7e-6"}),
        ("python t.py --rows rows.json", {"rows.json": '{"a": 1}\n{"a": 2}'}),
        ("python t.py c.yaml", {"c.yaml": "probe: {enable: false, data_path: /path/to/x}"}),
        (DEEPSPEED, {"ds.json": {"train_batch_size": 16, "bf16": {"enabled": "auto"}}}),
        (f"{DEEPSPEED} --learning_rate 1e-5", {"ds.json": {"optimizer": {"params": {"lr": 0.00001}}}}),
        (f"{DEEPSPEED} --sequence_parallel_size 2", {"ds.json": {"train_batch_size": 2}}),
        (f"{ACCELERATE} --num_processes 2 t.py", {"a.yaml": "distributed_type: MULTI_GPU\nnum_processes: 8"}),
        (f"{ACCELERATE} t.py", {"a.yaml": "num_machines: 4\nnum_processes: 8\nmain_process_ip: a"}),
        (f"{ACCELERATE} t.py", {"a.yaml": "distributed_type: 'NO'\nnum_processes: 8"}),
        (f"{ACCELERATE} t.py", {"a.yaml": "distributed_type: MULTI_CPU\nnum_processes: 8"}),
        (f"{ACCELERATE} --num_processes 8 t.py", {}),
    ],
)
def test_sound_configs(project, line, files):
    assert faults(project, line, files) == []


@pytest.mark.parametrize(
    ("flags", "config", "line"),
    [
        ("--gradient_accumulation_steps 4", {"train_batch_size": 8}, 2),
        ("", {"train_batch_size": 6}, 2),
        ("", {"a": 1, "train_micro_batch_size_per_gpu": 4}, 3),
        ("--learning_rate 1e-5", {"optimizer": {"params": {"lr": 0.001}}}, 4),
        ("--bf16", {"bf16": {"enabled": False}}, 3),
        ("--bf16 True", {"fp16": {"enabled": True}}, 3),
    ],
)
def test_deepspeeds_config_against_the_flags(project, flags, config, line):
    for trainer, severity in (("sft.py", "error"), ("t.py", "warning")):
        found = faults(project, f"{DEEPSPEED} {flags}".replace("sft.py", trainer), {"ds.json": config})
        assert found == [("config-conflict", severity, "ds.json", line)]


@pytest.mark.parametrize(
    ("line", "files", "expected"),
    [
        (
            "python sft.py c.yaml",
            {"c.yaml": "deepspeed: ds.json\nmax_grad_norm: 1", "ds.json": {"gradient_clipping": 2}},
            ("config-conflict", "error", "ds.json", 2),
        ),
        (
            f"{ACCELERATE} sft.py --bf16",
            {"a.yaml": "mixed_precision: fp16"},
            ("config-conflict", "warning", "a.yaml", 1),
        ),
        (
            f"{ACCELERATE} sft.py --gradient_accumulation_steps 4",
            {"a.yaml": "deepspeed_config:\n  gradient_accumulation_steps: 1"},
            ("config-conflict", "warning", "a.yaml", 2),
        ),
        (f"{ACCELERATE} t.py", {"a.yaml": "# x\nnum_processes: 4"}, ("too-many-processes", "error", "a.yaml", 2)),
        (f"{ACCELERATE} t.py", {"a.yaml": "gpu_ids: 2,3"}, ("devices-ignored", "warning", "a.yaml", 1)),
        (
            f"{ACCELERATE} t.py",
            {"a.yaml": "num_machines: 2\nmachine_rank: 2\nmain_process_ip: a"},
            ("rank-out-of-range", "error", "a.yaml", 2),
        ),
        (
            "torchrun --nproc_per_node 8 pretrain_gpt.py --config c.toml --micro-batch-size 2",
            {"c.toml": "\nglobal_batch_size = 24"},
            ("batch-size", "error", "c.toml", 2),
        ),
        ("python sft.py c.yaml", {"c.yaml": "train_file: /path/to/a"}, ("placeholder", "error", "c.yaml", 1)),
    ],
)
def test_a_rule_points_at_the_configs_line(project, line, files, expected):
    assert faults(project, line, files) == [expected]


@pytest.mark.parametrize(
    ("line", "files", "expected"),
    [
        ("python sft.py c.yaml", {"c.yaml": "\ntrain_file: a.jsonl"}, [("missing-input", "error", "c.yaml", 2)]),
        ("python t.py c.json", {"c.json": {"data": {"path": "./a"}}}, [("missing-input", "warning", "c.json", 3)]),
        ("python sft.py c.yaml --train_file t.py", {"c.yaml": "train_file: a.jsonl"}, []),
        ("python t.py conf/c.yaml", {"conf/c.yaml": "vocab_file: v.txt", "conf/v.txt": ""}, []),
        ("python sft.py c.yaml", {"c.yaml": "output_dir: /proc/a"}, [("output-not-writable", "error", "c.yaml", 1)]),
        ("accelerate launch --config_file a.yaml t.py", {}, [("missing-input", "error", None, None)]),
        ("python t.py --config-path ./conf a.b=1", {}, []),
        (
            "python sft.py c.yaml",
            {"c.yaml": "max_steps: 6\nresume_from_checkpoint: o", "o/trainer_state.json": {"global_step": 6}},
            [("nothing-to-train", "error", "c.yaml", 2)],
        ),
    ],
)
def test_the_paths_in_a_config(project, line, files, expected):
    assert faults(project, line, files, lambda job: machine_faults(job, before_launch=True)) == expected


@pytest.mark.parametrize(
    ("name", "text", "fix"),
    [
        ("c.yaml", "a:\n  b:\xa01\n  c: 2", "non-breaking"),
        ("c.toml", "a = 1\rb = 2", "LF"),
        ("c.json", '{"a": 1,\n}', "comma"),
        ("c.json", '```json\n{"a": 1}\n```', "Markdown"),
    ],
)
def test_a_syntax_error_names_what_an_editor_left(project, name, text, fix):
    project.write(name, text)
    (finding,) = static_faults(Job(["python", "t.py", "--config", name], {"PWD": str(project.path)}), {})
    assert fix in finding.fix


def test_a_config_that_the_script_writes_is_the_one_judged(project, level):
    project.write("c.yaml", "a: [1")
    script = "cd /tmp; f=$(mktemp --suffix .yaml); printf 'a: 1\\na: 2\\n' > $f; python t.py --config=$f"
    assert codes(static_findings(project, script)) == ["config-duplicate-key"]
    assert findings_of(project, "--static", "--sandbox", level, "train.sh")[0]["line"] == 2


@pytest.mark.usefixtures("sandbox")
def test_a_comment_in_the_script_or_the_config_silences_it(project):
    project.write("c.yaml", "a: 1\nlr: 7e-6  # repro: ignore=config-number-as-text\na: 2")
    assert codes(static_findings(project, "python t.py c.yaml")) == ["config-duplicate-key"]
    assert static_findings(project, "python t.py c.yaml # repro: ignore=config-duplicate-key") == []


def test_a_broken_config_stops_only_a_trainer_that_is_known_to_read_it(project):
    project.write("c.yaml", "password: SECRET1\na: [1"), project.write("t.py"), project.write("sft.py", f"# {KNOWN}")
    done = succeeded(project.repro("run", "python", "t.py", "c.yaml"))
    assert "warning: c.yaml:2: broken YAML" in done.stderr and "SECRET1" not in done.stderr
    assert_refused(project.repro("run", "python", "sft.py", "c.yaml"), "error: c.yaml:2: broken YAML", "--no-check")


def test_the_configs_of_nodes_must_agree(project):
    for rank in (0, 1):
        project.write(f"a{rank}.yaml", f"num_machines: 2\nmachine_rank: {rank}\nmain_process_ip: a")
        project.write(f"c{rank}/c.yaml", f"lr: {rank}\noutput_dir: o{rank}")
        line = ("accelerate", "launch", "--config_file", f"../a{rank}.yaml", "t.py", "c.yaml")
        project.write(f"{rank}.json", project.repro("trace", "--format", "json", "--workdir", f"c{rank}", *line).stdout)
    told = [
        (one["message"].partition(" differs")[0], one["severity"]) for one in findings_of(project, "0.json", "1.json")
    ]
    assert told == [("argument: lr", "error"), ("argument: output_dir", "warning")]

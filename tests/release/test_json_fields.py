"""What the commands print and record has at least the released fields, with their JSON types."""

import json
import shutil

from tests.release.released import table
from tests.support.project import OCR, succeeded
from tests.support.runs import LAUNCH, commit_all, train, training_project

FIELDS = table("json-fields.txt")
TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", list: "list", dict: "object"}
# Their keys are data, not fields.
MAPS = ("env", "environment.json", "packages", "hardware", "changed", "inputs")
RECIPE = """
from dataclasses import dataclass
from repro.api import Script

@dataclass(frozen=True)
class Options:
    pass

def plan(options, context):
    script = Script("steps", context)
    script.export(MODE="fast"), script.echo("hello"), script.ulimit("-n", 512), script.warn("slow")
    with script.background():
        script.run(["true"])
    script.wait(), script.catch_up()
    script.launch(["python", "train.py"], log="logs/out.log", error_log="logs/err.log", output="out.txt")
    return script.build()
"""


def fields_of(value, path):
    """Pairs of an object's path and `field:type`. Steps go by their kind, and the keys of a map as `*`."""
    if isinstance(value, list):
        for item in value:
            yield from fields_of(item, f"{path}[{item['kind'] if path.endswith('.steps') else ''}]")
    elif isinstance(value, dict):
        for key, item in value.items():
            name = "*" if path.endswith(MAPS) else key
            yield path, name
            yield from ((path, f"{name}:{kind}") for kind in types_of(item))
            yield from fields_of(item, f"{path}.{name}")


def types_of(value):
    if isinstance(value, list):
        yield from (f"[{kind}]" for item in value for kind in types_of(item))
    if type(value) is int:
        yield "number"
    if value is not None:
        yield TYPES[type(value)]


def outputs_of(project):
    def printed(command, *args, **details):
        done = project.repro(command, "--format", "json", *args, **details)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def record(run, name):
        text = (project.path / ".repro/runs" / run / name).read_text()
        return [*map(json.loads, text.splitlines())] if name.endswith(".jsonl") else json.loads(text)

    training_project(project, f"export MODE=fast\n{LAUNCH} 2>&1 | tee train.log\n")
    project.write("steps.py", RECIPE), project.write("idle.sh", "echo usage")
    project.write("faulty.sh", "source absent.sh\nsleep 1\npython train.py --lr 1\n")
    (
        project.write("crash.py", "raise ValueError('no data')"),
        project.write("crash.sh", LAUNCH.replace("train", "crash")),
    )
    project.write("nodes.sh", "torchrun --nnodes 2 --node_rank 0 --master_addr 127.0.0.1 --master_port 29511 train.py")
    project.program("torchrun", "print(\"{'loss': 2.5, 'grad_norm': 1.5, 'learning_rate': 0.1}\")")
    commit_all(project)
    project.checkout("pglbox")
    recipes = [project.plan(*OCR), project.plan("pglbox"), printed("run", "--dry-run", "steps.py")]
    outputs = {"dry-run": recipes, "trace": [printed("trace", name) for name in ("train.sh", "faulty.sh", "idle.sh")]}
    outputs["check"] = [printed("check", "--static", "--each", "faulty.sh", "idle.sh")]
    outputs["diff-plans"] = [printed("diff", "train.sh --lr 1", "train.sh --lr 2")]
    outputs["verify"] = [printed("verify", "train.sh", "--seed", "none")]

    first = train(project, "--lr", "0.1")
    project.write("data.txt", "6")
    second = train(project, "--lr", "0.2")
    outputs["diff-runs"] = [printed("diff", first, second)]
    outputs["replay"] = [printed("replay", first)]
    crashed = project.repro("run", "crash.sh").stderr.split()[-1]
    node = succeeded(project.repro("run", "--no-check", "nodes.sh")).stderr.split()[-1]
    runs = [second, outputs["replay"][0]["run"], node]
    outputs["show"] = [printed("show", run) for run in (*runs, crashed)]
    for name in ("run.json", "plan.json", "environment.json", "provenance.json"):
        outputs[name] = [record(run, name) for run in runs]
    outputs["metrics.jsonl"] = [line for run in runs for line in record(run, "metrics.jsonl")]
    damaged = project.write(".repro/runs/20010203-040506-abcdef/run.json", "{")
    outputs["runs"] = [printed("runs")]
    shutil.rmtree(damaged.parent)

    project.program("sbatch", "print(17)")
    submitted = succeeded(project.repro("submit", "slurm", "train.sh")).stdout.split()[-1]
    outputs["run.json"].append(record(submitted, "run.json"))

    # The real frameworks take seconds to import.
    for name in ("torch", "torch_npu", "paddle", "transformers", "verl"):
        project.write(f"stubs/{name}.py", "raise ImportError('a stub')")
    outputs["doctor"] = [printed("doctor", env={"PYTHONPATH": project.path / "stubs"})]
    return outputs


def test_the_released_fields_are_there_with_their_types(project, sandbox):
    outputs = outputs_of(project)
    present = {pair for name, documents in outputs.items() for one in documents for pair in fields_of(one, name)}
    missing = [f"{path}: {field}" for path in FIELDS for field in sorted(FIELDS[path]) if (path, field) not in present]
    assert not missing, "\n".join(missing)

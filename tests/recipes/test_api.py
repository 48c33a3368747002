"""A user's recipe file can do what the built-in recipes do."""

import json

from tests.support.project import assert_refused, step, succeeded, value_of

RECIPE = """
from dataclasses import dataclass

from repro.api import Flags, Script, count, option, required, torchrun


@dataclass(frozen=True)
class Options:
    device_kind: str = option("cuda", "The kind of device")
    epochs: int = option(20, "Epochs", count, smoke=1)


def plan(options, context):
    script = Script("train", context)
    script.announce(f"smoke: {context.smoke}")
    script.download("data.tar", "data", "root")
    processes = required(script.visible_count(options.device_kind), "CUDA_VISIBLE_DEVICES")
    flags = Flags({"--epochs": options.epochs, "--save": "out"}).update(script.arguments)
    script.launch([*torchrun(processes, 1, 0, "localhost", 6000), "train.py", *flags], "train.log")
    script.chmod(flags["--save"], "640")
    script.print_throughput("train.log", 8)
    return script.build()
"""


def dry_run(project, *args):
    project.write("recipe.py", RECIPE)
    return project.repro("run", "recipe.py", "--format", "json", *args, env={"CUDA_VISIBLE_DEVICES": "4,5,6"})


def test_the_steps_of_the_built_in_recipes(project):
    plan = json.loads(succeeded(dry_run(project, "--smoke", "--", "--save", "mine")).stdout)
    argv = step(plan, "launch")["argv"]
    assert [value_of(argv, flag) for flag in ("--nproc_per_node", "--epochs", "--save")] == ["3", "1", "mine"]
    assert plan["status_lines"] == ["smoke: True"]
    assert step(plan, "download")["folder"] == str(project.path / "data")
    assert step(plan, "chmod")["path"] == str(project.path / "mine")
    assert step(plan, "summary")["log"] == step(plan, "launch")["log"]


def test_an_unknown_kind_of_device_is_refused(project):
    assert_refused(dry_run(project, "--device-kind", "gpu"), "'gpu' is not a kind of device")

"""A smoke plan is made from the real one, and keeps nothing that only the real trainer needs."""

import pytest

from repro.api import Context
from repro.recipes import RECIPES, load_recipe
from tests.support.project import step, value_of

SMOKE = ("--smoke", "--device", "cpu")


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipes_plan_function_gives_the_smoke_plan(project, name):
    recipe = load_recipe(name)
    options = recipe.options(num_nodes=1) if name == "zipformer" else recipe.options()
    plan = recipe.plan(options, Context(project.path, {}, smoke=True, device="cpu"))
    assert [step.kind for step in plan.steps][:2] == ["mkdir", "command"]
    assert f"repro.smoke.{name.replace('-', '_')}" in plan.launches[0].argv
    assert not any("--workdir" in blocker for blocker in plan.blockers)


def test_the_installed_verl_changes_nothing(project):
    before = project.plan("retool-sft", *SMOKE)
    project.write("verl/trainer/sft_trainer.py")
    assert project.plan("retool-sft", *SMOKE) == before
    assert "VERL_USE_EXTERNAL_MODULES" not in step(before, "launch")["env"]


def test_a_requeued_run_ignores_real_checkpoints(project):
    project.write("zipformer/exp_pretrain/epoch-3.pt")
    argv = project.launch("zipformer", *SMOKE, env={"SLURM_RESTART_COUNT": "1"})["argv"]
    assert value_of(argv, "--start-epoch") == "1"


def test_the_steps_after_the_launch_follow_the_moved_output(project):
    plan = project.plan("deepseek-ocr2", *SMOKE, "--", "--save", "real")
    launch = step(plan, "launch")
    folder = project.path / ".repro/smoke/deepseek-ocr2"
    assert launch["log"].startswith(f"{folder}/logs/")
    assert [s["path"] for s in plan["steps"] if s["kind"] == "chmod"] == [str(folder / "save_dir"), launch["log"]]
    assert step(plan, "summary")["log"] == launch["log"]


def test_pglbox_fetches_nothing_and_keeps_its_python(project):
    config = project.write("my.yaml", 'graph_data_hdfs_path: /graph\ngraph_data_local_path: "my graph"\ngpus: [2, 3]\n')
    plan = project.plan("pglbox", *SMOKE, "--config-file", config)
    assert [s["kind"] for s in plan["steps"]] == ["mkdir", "command", "mkdir", "launch"]
    assert step(plan, "command")["argv"][2] == "repro.smoke.pglbox.prepare"
    env = step(plan, "launch")["env"]
    assert env["FLAGS_selected_gpus"] == "0"
    assert not env.keys() & {"PATH", "PYTHONHOME", "HADOOP_HOME"}

import json
import os
import shutil
import sys

import pytest

from tests.support.project import LEGACY, ROOT, assert_refused, step, succeeded

ZIPFORMER = LEGACY / "run_multi_node_multi_gpu.sh"
OLD_LINE = ("--master-addr", "127.0.0.1", "--node-rank", "0", "--num-nodes", "2")
GPUS = {"CUDA_VISIBLE_DEVICES": "0,1,3"}
NAMES = {
    "zipformer": ZIPFORMER.name,
    "retool-sft": "run_qwen3_4b_sft_npu.sh",
    "deepseek-ocr2": "finetune_ocr2.sh",
    "pglbox": "run_pglbox.sh",
}


@pytest.fixture(autouse=True)
def python_on_path(project):
    """A wrapper that changes the environment, as pyenv's does."""
    (project.bin / "python3").write_text(f'#!/bin/sh\nWRAPPED=1 exec "{sys.executable}" "$@"\n')
    (project.bin / "python3").chmod(0o755)


def test_the_old_command_line_works_unchanged(project):
    project.checkout("zipformer")
    done = succeeded(project.run(ZIPFORMER, *OLD_LINE, env=GPUS))
    assert done.stdout == "CUDA_VISIBLE_DEVICES: 0,1,3\nnum_gpus: 3\nmaster_addr: 127.0.0.1\n"
    assert done.stderr.splitlines()[-2].startswith("+ torchrun --nproc_per_node 3 --nnodes 2 --node_rank 0 ")
    assert project.recorded_call()["argv"] == project.launch("zipformer", *OLD_LINE, env=GPUS)["argv"][1:]


@pytest.mark.parametrize(
    ("env", "args", "missing"),
    [
        ({}, [], "CUDA_VISIBLE_DEVICES"),
        (GPUS, [], "--master-addr"),
        (GPUS, ["--master-addr", "a", "--master-port", ""], "--master-port"),
        (GPUS, ["--master-addr", "a"], "--node-rank"),
        (GPUS, ["--master-addr", "a", "--node-rank", "0", "--num-nodes", ""], "--num-nodes"),
    ],
)
def test_please_set_errors(project, env, args, missing):
    done = project.run(ZIPFORMER, *args, env=env)
    assert done.returncode == 1
    assert done.stdout.startswith(f"\n[ERROR] Please set {missing}\n\nUsage: {ZIPFORMER} ")


@pytest.mark.parametrize("recipe", NAMES)
def test_each_entry_point_is_its_recipe(project, recipe):
    project.checkout(recipe)
    args = OLD_LINE if recipe == "zipformer" else ()
    launch = step(
        json.loads(succeeded(project.run(LEGACY / NAMES[recipe], *args, "--format", "json", env=GPUS)).stdout), "launch"
    )
    expected = project.launch(recipe, *args, env=GPUS)
    assert (launch["argv"], launch["env"]) == (expected["argv"], expected["env"])


def test_the_trainers_environment_is_left_alone(project):
    project.write("zipformer/pretrain.py")
    (project.bin / "torchrun").write_text("#!/bin/sh\nexec env -0 >seen\n")
    (project.bin / "torchrun").chmod(0o755)
    given = {**GPUS, "LANG": "C", "PYTHONPATH": "/icefall:", "root": "mine"}
    succeeded(project.run(ZIPFORMER, *OLD_LINE, env=given))
    seen = dict(pair.split("=", 1) for pair in (project.path / "seen").read_text().split("\0")[:-1])
    shell_own = ("PWD", "SHLVL", "_")
    assert {k: v for k, v in seen.items() if k not in shell_own} == {
        **project.env,
        **given,
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": "12354",
    }


def test_a_link_in_a_checkout_runs_there_from_anywhere(project):
    project.checkout("pglbox")
    (project.path / "tools/run_pglbox.sh").symlink_to(LEGACY / "run_pglbox.sh")
    done = succeeded(project.run(project.path / "tools/run_pglbox.sh", "--format", "json", cwd="/"))
    assert step(json.loads(done.stdout), "launch")["cwd"] == str(project.path)


def test_files_in_the_current_directory_do_not_shadow_ours(project):
    for name in ("repro.py", "json.py"):
        project.write(name, "raise SystemExit(99)")
    succeeded(project.run(ZIPFORMER, *OLD_LINE, "--format", "json", env=GPUS))


def test_a_checkout_runs_with_no_install(project):
    copy = project.home / "fresh clone"
    for name in ("repro", "legacy_sh"):
        shutil.copytree(ROOT / name, copy / name)
    bare_python = os.path.realpath(sys._base_executable)
    done = project.run(
        copy / "legacy_sh" / ZIPFORMER.name, *OLD_LINE, "--dry-run", env={**GPUS, "REPRO_PYTHON": bare_python}
    )
    assert "num_gpus: 3" in succeeded(done).stdout


def test_repro_python_overrides_the_search(project):
    assert_refused(project.run(ZIPFORMER, "--help", env={"REPRO_PYTHON": "/bin/false"}), "REPRO_PYTHON=/bin/false")


def test_a_stray_word_never_drops_options(project):
    assert_refused(project.run(ZIPFORMER, "stray", *OLD_LINE, "--dry-run", env=GPUS), "unexpected argument 'stray'")
    assert (
        "ignoring the argument 'last'"
        in succeeded(project.run(ZIPFORMER, "--dry-run", *OLD_LINE, "last", env=GPUS)).stderr
    )


def test_pglbox_never_falls_back_to_the_built_in_graph(project):
    assert_refused(project.run(LEGACY / "run_pglbox.sh"), "--workdir", "--smoke")


@pytest.mark.parametrize("name", NAMES.values())
def test_an_entry_point_also_runs_under_sh(project, name):
    assert "Usage: " in succeeded(project.run("sh", LEGACY / name, "--help")).stdout

"""What holds for all four smoke trainers, on each device."""

import fcntl
import json
import re
import statistics
from pathlib import Path

import pytest

from repro.analysis.curves import FLOAT32_TOLERANCE, tolerance_on
from repro.analysis.golden import Curve
from repro.analysis.golden_file import read_curve, write_curve
from repro.devices.kinds import KINDS
from repro.metrics.extraction import points_of
from repro.recipes import RECIPES
from repro.record.model import Run
from repro.record.store import Store
from repro.selftest.checks import framework_of, golden_for, golden_path
from repro.verify.trials import stack_of
from tests.support import curves
from tests.support.project import ROOT, assert_refused, finish, succeeded
from tests.support.smoke import CHECKPOINTS, Smoke, losses_of

EVERYWHERE = [
    pytest.param(recipe, device, marks=getattr(pytest.mark, device))
    for recipe in RECIPES
    for device in KINDS
    if (recipe, device) != ("pglbox", "npu")
]
everywhere = pytest.mark.parametrize(("recipe", "device"), EVERYWHERE)


@pytest.fixture
def smoke_on(project, next_port, claim_device):
    return lambda recipe, device, count=1: Smoke(
        project, recipe, next_port, device, claim_device(device, framework_of(recipe), count)
    )


@pytest.fixture
def unbroken_record(workers_folder):
    """The record of a plain one-rank run, which is made once for all tests and workers."""

    def record(smoke):
        home = workers_folder / f"{smoke.recipe}-{smoke.device}"
        with home.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not home.exists():
                one_device = {name: value.split(",")[0] for name, value in smoke.selection.items()}
                alone = Smoke(smoke.project, smoke.recipe, smoke.next_port, smoke.device, one_device)
                succeeded(alone.run(env={"REPRO_HOME": home}))
        return Store(home, {"REPRO_HOME": "."}).find("last").first

    return record


@pytest.fixture
def unbroken(unbroken_record):
    return lambda smoke: losses_of(smoke.recipe, Path(unbroken_record(smoke).folder, "log.txt").read_text())


def golden(recipe, device):
    return read_curve(golden_for(recipe, device))


@everywhere
def test_it_learns_and_saves(smoke_on, unbroken, unbroken_record, recipe, device):
    smoke = smoke_on(recipe, device)
    record, losses = unbroken_record(smoke), unbroken(smoke)
    assert statistics.mean(losses[-10:]) < 0.3 * losses[0]
    assert (Path(record.folder).parents[1] / "smoke" / recipe / CHECKPOINTS[recipe]).stat().st_size > 10_000
    assert [point.value for point in points_of(Run([record]))] == losses


@everywhere
def test_golden_curve(smoke_on, unbroken, unbroken_record, request, recipe, device):
    smoke = smoke_on(recipe, device)
    stack, losses = stack_of(unbroken_record(smoke)), unbroken(smoke)
    if request.config.getoption("update_curves"):
        write_curve(golden_path(recipe, device), Curve(stack, curves.points(losses)))
    curves.assert_matches(stack, losses, golden(recipe, device))


@pytest.mark.cpu
@pytest.mark.parametrize(
    ("recipe", "rate"),
    [("zipformer", "--base-lr=0.0675"), ("retool-sft", "optim.lr=7.5e-3"), ("deepseek-ocr2", "--lr=4.5e-3")],
)
def test_a_changed_learning_rate_turns_the_golden_red(smoke_on, recipe, rate):
    done = smoke_on(recipe, "cpu").run(
        "--", rate, before=("verify", "--steps", "10", "--against", golden_path(recipe, "cpu"))
    )
    assert done.returncode == 1 and "differ first at step" in done.stdout


@pytest.mark.cpu
def test_a_changed_learning_rate_is_outside_every_tolerance(smoke_on, project):
    smoke, recipe = smoke_on("pglbox", "cpu"), "pglbox"
    succeeded(project.run(*project.plan(*smoke.arguments())["steps"][1]["argv"]))
    config = (ROOT / "repro/smoke/pglbox/config.yaml").read_text().replace("sparse_lr: 0.05", "sparse_lr: 0.075")
    args = ["--config-file", project.write("faster.yaml", config.replace("./data/", str(smoke.folder / "data")))]
    losses, expected = smoke.losses(*args), golden(recipe, "cpu")
    # The same stack, another CPU, and an accelerator: each has its own tolerance.
    for stack in (expected.stack, {"device": "cpu"}, {"device": "cuda"}):
        with pytest.raises(AssertionError, match=r"differ first at step \d+"):
            curves.assert_matches(stack, losses, expected)


def test_a_golden_is_exact_on_its_own_stack_and_tolerant_on_another():
    expected = golden("zipformer", "cpu")
    *start, last = (point.value for point in expected.points)
    nudged = [*start, last + 1e-6]
    curves.assert_matches({**expected.stack, "torch": "0"}, nudged, expected)
    for losses in (nudged, start, []):
        with pytest.raises(AssertionError):
            curves.assert_matches(expected.stack, losses, expected)


@pytest.mark.cpu
def test_pglbox_starts_warm_from_the_model_that_its_config_names(smoke_on, unbroken, project):
    smoke = smoke_on("pglbox", "cpu")
    smoke.losses("--", "-o", "epochs=1")
    config = (ROOT / "repro/smoke/pglbox/config.yaml").read_text().replace("./data/", str(smoke.folder / "data"))
    config = config.replace("warm_start_from: null", f"warm_start_from: {smoke.folder}/working_root/model")
    resumed = smoke.losses("--config-file", project.write("warm.yaml", config), "--", "-o", "epochs=2")
    assert resumed == unbroken(smoke)[40:]


def two_paddle_nodes(smoke):
    endpoints = [f"127.0.0.1:{smoke.next_port()}" for _ in range(2)]
    nodes = []
    for rank, endpoint in enumerate(endpoints):
        own = {name: value.split(",")[rank] for name, value in smoke.selection.items()}
        place = {
            "PADDLE_TRAINER_ID": rank,
            "PADDLE_CURRENT_ENDPOINT": endpoint,
            "PADDLE_TRAINER_ENDPOINTS": ",".join(endpoints),
        }
        nodes.append(
            Smoke(smoke.project, "pglbox", smoke.next_port, smoke.device, own).start(env={"MPI_NODE_NUM": 2, **place})
        )
    first, _ = (succeeded(finish(node)) for node in nodes)
    return first


@everywhere
def test_one_and_two_ranks_agree_at_the_same_global_batch(smoke_on, unbroken, recipe, device):
    smoke = smoke_on(recipe, device, 2)
    two = {"CUDA_VISIBLE_DEVICES": "0,1", "ASCEND_RT_VISIBLE_DEVICES": "0,1"} if device == "cpu" else {}
    # zipformer's batch size is for each rank.
    args = ["--", "--max-duration", "9"] if recipe == "zipformer" else []
    done = two_paddle_nodes(smoke) if recipe == "pglbox" else succeeded(smoke.run(*args, env=two))
    output = done.stdout + done.stderr
    assert re.search(r", 2 (rank|node)s", output)
    if recipe == "retool-sft":
        held, total = map(int, re.search(r"holds (\d+) of (\d+) parameters", output).groups())
        assert held == total // 2
    curves.assert_close(losses_of(recipe, output), unbroken(smoke), tolerance_on(device))


@pytest.mark.npu
@pytest.mark.parametrize(
    ("recipe", "args", "steps"),
    [
        ("zipformer", ["--num-epochs", "1"], 32),
        ("retool-sft", ["--", "trainer.total_training_steps=12"], 12),
        ("deepseek-ocr2", ["--npus-per-node", "2", "--", "--train-iters", "2"], 2),
    ],
    ids=["zipformer", "retool-sft", "deepseek-ocr2"],
)
@pytest.mark.slow
def test_npu_code_path_on_a_cpu_backed_stand_in(project, next_port, recipe, args, steps):
    smoke = Smoke(project, recipe, next_port, "npu", {"PYTHONPATH": f"{ROOT}/tests/support/npu_stand_in:{ROOT}"})
    done = succeeded(smoke.run("--no-check", "--env", "ASCEND_RT_VISIBLE_DEVICES=0", *args))
    output = done.stdout + done.stderr
    assert "torch_npu here is a stand-in" in output
    assert "device npu:0, backend hccl" in output
    curves.assert_close(
        losses_of(recipe, output), [p.value for p in golden(recipe, "cpu").points[:steps]], FLOAT32_TOLERANCE
    )


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("device", [pytest.param(name, marks=getattr(pytest.mark, name)) for name in ("cuda", "npu")])
def test_an_absent_device_is_an_error(project, recipe, device):
    hidden = {"CUDA_VISIBLE_DEVICES": "-1", "ASCEND_RT_VISIBLE_DEVICES": "-1"}
    assert_refused(project.repro(recipe, "--smoke", "--device", device, env=hidden), f"error: --device {device}:")
    assert not list(project.path.iterdir())


@pytest.mark.cuda
@pytest.mark.parametrize("recipe", ["deepseek-ocr2", "pglbox"])
@pytest.mark.slow
def test_the_trainer_itself_never_falls_back_to_the_cpu(project, next_port, recipe):
    done = Smoke(project, recipe, next_port, "cuda", {"CUDA_VISIBLE_DEVICES": "-1"}).run("--no-check")
    assert done.returncode == 1
    assert "repro: error: --device cuda:" in done.stdout
    assert losses_of(recipe, done.stdout) == []


@pytest.mark.parametrize(
    ("recipe", "argument"),
    [
        ("zipformer", "--exp-d=x"),
        ("retool-sft", "optim.learning_rate=1"),
        ("deepseek-ocr2", "--train-it=3"),
        ("pglbox", "--epochs"),
    ],
)
def test_an_unknown_flag_is_an_error(smoke_on, recipe, argument):
    assert_refused(smoke_on(recipe, "cpu").run("--", argument), argument.partition("=")[0], status=2)


@pytest.mark.parametrize(
    "args",
    [
        ["zipformer", "--exp-dir", "real"],
        ["zipformer", "--", "--exp_dir=real"],
        ["retool-sft", "--save-path", "real"],
        ["retool-sft", "--", "trainer.default_local_dir=real"],
        ["deepseek-ocr2", "--save-path", "real"],
        ["deepseek-ocr2", "--", "--save", "real"],
    ],
    ids=" ".join,
)
def test_output_never_goes_where_real_checkpoints_do(project, args):
    plan = project.plan(args[0], "--smoke", "--device", "cpu", *args[1:])
    assert not re.search(r'[="/]real"', json.dumps(plan["steps"]))
    assert "--smoke writes to" in plan["warnings"][0]

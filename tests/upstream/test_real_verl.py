"""retool-sft with real, unedited releases of verl, on the CPU."""

import zipfile

import pytest

from repro import runs
from tests.support.project import Project, succeeded
from tests.support.runs import shown
from tests.support.smoke import losses_of
from tests.support.tools import upstream

pytestmark = [pytest.mark.cpu, pytest.mark.xdist_group("verl")]
INPUTS = ["--train-data", "data/train.parquet", "--eval-data", "data/val.parquet", "--model-path", "model"]
SIZES = ["data.max_length=128", "data.train_batch_size=16", "trainer.total_epochs=1", "optim.lr=5e-3"]
COMMAND = [
    "retool-sft",
    "--device=cpu",
    "--nproc-per-node=2",
    *INPUTS,
    "--",
    *SIZES,
    "ulysses_sequence_parallel_size=2",
]
RANDOM_MODEL = """import transformers as t
t.set_seed(0), t.Qwen3ForCausalLM(t.Qwen3Config.from_pretrained("model")).save_pretrained("model")"""


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A project in which verl 0.6.1 has trained, with no probe; and its losses."""
    programs, project = upstream("verl") / "bin", Project(tmp_path_factory.mktemp("verl"))
    from repro.smoke.retool_sft.prepare import write_inputs

    write_inputs(project.path)
    project.env |= {"PATH": f"{programs}:{project.env['PATH']}", "HF_HUB_OFFLINE": "1"}
    succeeded(project.run(programs / "python", "-c", RANDOM_MODEL))
    done = succeeded(project.repro(*COMMAND, env={"REPRO_PROBE_LEVEL": "off"}))
    assert "-m verl.trainer.fsdp_sft_trainer" in done.stderr
    return project, losses_of("retool-sft", done.stdout)


def test_it_learns_and_repeats_and_the_probe_changes_no_weight(trained):
    project, losses = trained
    assert len(losses) == 16 and losses[-1] < 0.6 * losses[0]
    (bare,) = project.path.glob("checkpoint/*/global_step_16/model_world_size_2_rank_1.pt")
    # The finished run's checkpoint is there, and neither test run resumes from it.
    verified = succeeded(project.repro("verify", *COMMAND)).stdout
    assert verified.startswith("identical over 16 steps: each loss") and "2 ranks" in verified
    probed = next(project.path.glob(f".repro/outputs/*/*/global_step_16/{bare.name}"))
    assert tensors_in(probed) == tensors_in(bare) != []


def tensors_in(checkpoint):
    with zipfile.ZipFile(checkpoint) as archive:
        return [archive.read(name) for name in archive.namelist() if "/data/" in name]


@pytest.mark.parametrize("version", ["0.7.1", "0.9.1"])
def test_a_newer_release_follows_the_same_curve(trained, version):
    project, expected = trained
    env = {"PYTHONPATH": upstream(f"verl-{version}")}
    done = succeeded(project.repro(COMMAND[0], f"--save-path={version}", *COMMAND[1:], env=env))
    assert "-m verl.trainer.sft_trainer" in done.stderr and shown(project)["last_step"] == 16
    losses = runs.metrics(home=project.path / ".repro")
    found = [value for name, value in zip(losses["metric"], losses["value"], strict=True) if name == "loss"]
    print("largest gap:", max(abs(a - b) for a, b in zip(found, expected, strict=True)))
    assert found == pytest.approx(expected, abs=0.05)
    assert list(project.path.glob(f"{version}/global_step_16/model_world_size_2_rank_1.pt"))

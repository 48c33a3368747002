import pytest

from repro.devices.detect import best_device, probe
from repro.devices.kinds import CPU, CUDA
from tests.support.machines import A100, H100, PADDLE_CPU, PADDLE_GPU, TORCH_CPU, TORCH_CUDA, make_machine, pci_card

pytestmark = pytest.mark.cuda
TWO_CARDS = {"nvidia-smi": f"{H100}\n{A100}"}


@pytest.mark.parametrize(
    ("parts", "framework", "reason"),
    [
        ({}, "torch", "no chip"),
        ({"files": pci_card("0x10de", "0x030200")}, "torch", "no driver"),
        ({"tools": TWO_CARDS, "packages": TORCH_CPU}, "torch", "no CUDA build of torch"),
        ({"tools": TWO_CARDS, "packages": PADDLE_CPU}, "paddle", "no CUDA build of Paddle"),
        ({"tools": TWO_CARDS, "CUDA_VISIBLE_DEVICES": ""}, "torch", "hides every GPU"),
        ({"tools": TWO_CARDS, "CUDA_VISIBLE_DEVICES": "5"}, "torch", "hides every GPU"),
    ],
)
def test_the_exact_reason(tmp_path, parts, framework, reason):
    found = probe(CUDA, make_machine(tmp_path, **parts), framework)
    assert reason in found.lack.reason
    assert not found.unsupported_card


@pytest.mark.parametrize("visible", ["1", "GPU-bb"])
def test_visible_cards_with_their_driver(tmp_path, visible):
    found = probe(
        CUDA, make_machine(tmp_path, packages=TORCH_CUDA, tools=TWO_CARDS, CUDA_VISIBLE_DEVICES=visible), "torch"
    )
    assert (found.devices, found.driver, found.lack) == (("NVIDIA A100-SXM4-80GB",), "580.65", None)


def test_paddle_runs_on_the_cards_that_its_build_supports(tmp_path):
    assert best_device(make_machine(tmp_path, packages=PADDLE_GPU, tools={"nvidia-smi": A100}), "paddle")[0] is CUDA
    machine = make_machine(tmp_path, packages=PADDLE_GPU, tools={"nvidia-smi": H100})
    assert probe(CUDA, machine, "paddle").unsupported_card
    kind, _, (passed_over,) = best_device(machine, "paddle")
    assert kind is CPU
    assert "sm_61 to sm_86, not the NVIDIA H100 80GB HBM3 (sm_90)" in passed_over


def test_a_build_that_lists_its_architectures_is_believed(tmp_path):
    build = {
        "paddle/version/__init__.py": "full_version = '3.3.1'\ncuda_version = '12.6'\ncompiled_cuda_archs = [80, 90]"
    }
    assert probe(CUDA, make_machine(tmp_path, packages=build, tools={"nvidia-smi": H100}), "paddle").lack is None


@pytest.mark.parametrize(
    ("card", "cuda", "reason"),
    [
        ("Tesla V100, 7.0, 580.65", "13.0", "has no kernels for the Tesla V100 (sm_70)"),
        ("NVIDIA A100, 8.0, 535.104", "13.0", "needs driver 580, not 535.104; install a build of torch for CUDA 12"),
        ("NVIDIA B200, 10.0, 580.65", "12.6", "has no kernels for the NVIDIA B200 (sm_100)"),
        ("Tesla V100, 7.0, 535.104", "12.6", None),
    ],
)
def test_a_build_of_torch_that_the_driver_or_the_card_cannot_run(tmp_path, card, cuda, reason):
    build = {"torch/version.py": f"cuda = '{cuda}'"}
    machine = make_machine(tmp_path, packages=build, tools={"nvidia-smi": f"GPU-a, {card}"})
    kind, _, passed_over = best_device(machine, "torch")
    assert (kind, [reason in one for one in passed_over]) == ((CPU, [True]) if reason else (CUDA, []))


def test_an_older_driver_serves_with_nvidias_forward_compatibility(tmp_path):
    files, tools = {"usr/local/cuda/compat/lib/libcuda.so.1": ""}, {"nvidia-smi": "GPU-a, NVIDIA A100, 8.0, 535.104"}
    assert probe(CUDA, make_machine(tmp_path, files, TORCH_CUDA, tools), "torch").lack is None


def test_an_old_nvidia_smi_that_does_not_know_the_capability(tmp_path):
    old = {"bin/nvidia-smi": "#!/bin/sh\ncase $1 in *compute_cap*) exit 2;; esac; echo 'GPU-a, Tesla T4, 470.82'"}
    found = probe(CUDA, make_machine(tmp_path, old, {"torch/version.py": "cuda = '11.8'"}), "torch")
    assert (found.devices, found.driver, found.lack) == (("Tesla T4",), "470.82", None)

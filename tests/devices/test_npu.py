import pytest

from repro.devices.detect import best_device, probe
from repro.devices.kinds import NPU
from tests.support.machines import CANN, CHIPS, NPU_SMI, TORCH_CPU, make_machine, pci_card, torch_npu

pytestmark = pytest.mark.npu
WORKING = {"files": CHIPS | CANN, "tools": {"npu-smi": NPU_SMI}, "packages": TORCH_CPU | torch_npu("2.13.0.post2")}


def test_chips_are_counted_by_their_bus_ids(tmp_path):
    kind, found, _ = best_device(make_machine(tmp_path, **WORKING), "torch")
    assert (kind, found.devices, found.driver, found.lack) == (NPU, ("Ascend910",) * 2, "25.2.1", None)


def test_device_nodes_serve_where_npu_smi_is_not_mounted(tmp_path):
    files = CHIPS | CANN | {"usr/local/Ascend/driver/version.info": "Version=24.1.rc2\n"}
    found = probe(NPU, make_machine(tmp_path, files))
    assert (len(found.devices), found.driver) == (2, "24.1.rc2")


def test_a_cann_that_the_caller_loaded_counts(tmp_path):
    parts = {**WORKING, "files": CHIPS | {"opt/lib/libhccl.so": ""}}
    assert probe(NPU, make_machine(tmp_path, **parts, LD_LIBRARY_PATH=f"{tmp_path}/opt/lib:"), "torch").lack is None


@pytest.mark.parametrize(
    ("changed", "reason"),
    [
        ({"files": {"dev/davinci_manager": ""}}, "no chip"),
        ({"files": pci_card("0x19e5", "0x120000")}, "no driver"),
        ({"tools": {}}, "no driver"),
        ({"files": CHIPS}, "no CANN"),
        ({"packages": TORCH_CPU}, "torch_npu is not installed"),
        ({"packages": TORCH_CPU | torch_npu("2.12.0")}, "torch_npu 2.12.0 does not match torch 2.13.0"),
        ({"ASCEND_RT_VISIBLE_DEVICES": "1,0"}, "gives no NPU"),
        ({"ASCEND_RT_VISIBLE_DEVICES": "2"}, "gives no NPU"),
    ],
)
def test_the_exact_reason(tmp_path, changed, reason):
    assert reason in probe(NPU, make_machine(tmp_path, **{**WORKING, **changed}), "torch").lack.reason


def test_torch_npu_beside_a_cuda_build_of_torch(tmp_path):
    packages = {"torch/version.py": "__version__ = '2.14.0+cu130'\ncuda = '13.0'", **torch_npu("2.14.0")}
    lack = probe(NPU, make_machine(tmp_path, **{**WORKING, "packages": packages}), "torch").lack
    assert "does not load beside a CUDA build of torch; install the CPU build of torch 2.14.0" in str(lack)

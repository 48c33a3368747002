"""Machines made of files, for device detection."""

from repro.devices.machine import Machine

H100 = "GPU-aaaa, NVIDIA H100 80GB HBM3, 9.0, 580.65"
A100 = "GPU-bbbb, NVIDIA A100-SXM4-80GB, 8.0, 580.65"
TORCH_CUDA = {"torch/version.py": "__version__ = '2.13.0+cu130'\ncuda: Optional[str] = '13.0'\n"}
TORCH_CPU = {"torch/version.py": "__version__ = '2.13.0+cpu'\ncuda: Optional[str] = None\n"}
PADDLE_GPU = {"paddle/version/__init__.py": "full_version = '2.6.2'\ncuda_version = '11.8'\n"}
PADDLE_CPU = {"paddle/version/__init__.py": "full_version = '3.3.1'\ncuda_version = 'False'\n"}
CANN = {"usr/local/Ascend/cann/set_env.sh": ""}
CHIPS = dict.fromkeys(["dev/davinci2", "dev/davinci7", "dev/davinci_manager"], "")
# One A3 card, which has two chips.
NPU_SMI = """\
| npu-smi 25.2.1   Version: 25.2.1                 |
| NPU   Name       | Health        | Power(W)      |
| Chip  Phy-ID     | Bus-Id        | AICore(%)     |
| 0     Ascend910  | OK            | 160.0         |
| 0     0          | 0000:9D:00.0  | 0             |
+--------------------------------------------------+
| 0     Ascend910  | OK            | -             |
| 1     1          | 0000:9F:00.0  | 0             |
| NPU   Chip       | Process id    | Process name  |
| 0     0          | 4242          | python        |
"""


def torch_npu(version):
    return {"torch_npu/version.py": f"__version__ = '{version}'\n"}


def pci_card(vendor, device_class):
    return {"sys/bus/pci/devices/0/vendor": vendor, "sys/bus/pci/devices/0/class": device_class}


def make_machine(root, files=(), packages=(), tools=(), **environ):
    """`tools` maps a program to what it prints."""
    contents = dict(files)
    for name, text in dict(packages).items():
        contents |= {f"site/{name.split('/')[0]}/__init__.py": "", f"site/{name}": text}
    contents |= {f"bin/{name}": f"#!/bin/sh\nprintf '%s\\n' '{text}'\n" for name, text in dict(tools).items()}
    for name, text in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
        (root / name).chmod(0o755)
    return Machine({"PATH": str(root / "bin"), **environ}, root, [str(root / "site")])

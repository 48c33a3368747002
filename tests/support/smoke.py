"""Running the smoke trainers, and reading their losses from the upstream log formats."""

import os
import re

from repro.recipes.smoke.device import REQUIREMENTS
from tests.support.project import finish, succeeded
from tests.support.tools import need_package

_TIME = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d,\d{3}"
LOSS_LINES = {
    "zipformer": _TIME + r" INFO \[\w+\.py:\d+\] (?:\(0/\d+\) )?Epoch \d+, batch \d+, "
    r"loss\[loss=(\S+), loss_m_0=\S+, over [\d.]+ frames\. \], tot_loss\[",
    "retool-sft": r"step:\d+ - train/loss:(\S+) - train/lr\(1e-3\):\S+ - train/time\(s\):\S+",
    "deepseek-ocr2": r"iteration +\d+/ +\d+ \| learning rate: \S+ \| global batch size: +\d+ \| loss: (\S+) \|",
    "pglbox": r"\[INFO\] " + _TIME + r" \[ *\w+\.py: *\d+\]:\tSpeed \S+ sec/batch \t Batch:\d+\t  Loss:(\S+) \t",
}
CHECKPOINTS = {
    "zipformer": "exp/epoch-4.pt",
    "retool-sft": "checkpoint/global_step_64/state.pt",
    "deepseek-ocr2": "save_dir/model.pt",
    "pglbox": "working_root/model/model.npz",
}


def losses_of(recipe, text):
    return [float(loss) for loss in re.findall(LOSS_LINES[recipe], text)]


class Smoke:
    def __init__(self, project, recipe, next_port, device="cpu", selection=None):
        for package in REQUIREMENTS[recipe]:
            need_package(package)
        self.project, self.recipe, self.next_port, self.device = project, recipe, next_port, device
        self.selection = selection or {}
        self.folder = project.path / ".repro/smoke" / recipe

    def arguments(self, *args):
        port = ["--master-port", self.next_port()] if self.recipe in ("zipformer", "deepseek-ocr2") else []
        devices = [f"--env={name}={value}" for name, value in self.selection.items()]
        return self.recipe, "--smoke", "--device", self.device, *port, *devices, *args

    def start(self, *args, before=(), env=None, **details):
        # Drivers and toolkits are found through the real environment.
        inherited = {} if self.device == "cpu" else {**os.environ, "REPRO_HOME": None}
        return self.project.start_repro(*before, *self.arguments(*args), env={**inherited, **(env or {})}, **details)

    def run(self, *args, **details):
        return finish(self.start(*args, **details))

    def losses(self, *args, **details):
        done = succeeded(self.run(*args, **details))
        return losses_of(self.recipe, done.stdout + done.stderr)

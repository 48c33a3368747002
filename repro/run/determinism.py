"""Making an unedited trainer deterministic, through its environment."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from repro.devices.kinds import KINDS
from repro.launch.job import Job
from repro.plan import EnvChange, Launch

HOOK_FOLDER = Path(__file__).absolute().with_name("determinism_hook")
_PADDLE = {"FLAGS_cudnn_deterministic": "1", "FLAGS_embedding_deterministic": "1", "FLAGS_cpu_deterministic": "1"}


def with_determinism(launch: Launch, job: Job) -> Launch:
    """Every kind of device gets its switches, since the others ignore them."""
    wanted = {name: value for kind in KINDS.values() for name, value in kind.determinism_env.items()} | _PADDLE
    # The trainer's own choice of these is as good as ours.
    kept = {
        name for name in ("PYTHONHASHSEED", "CUBLAS_WORKSPACE_CONFIG") if job.environ.get(name, "random") != "random"
    }
    changes = [EnvChange("set", name, value) for name, value in wanted.items() if name not in kept]
    changes += [
        EnvChange("set", "NVTE_ALLOW_NONDETERMINISTIC_ALGO", "0"),
        EnvChange("set", "FLASH_ATTENTION_DETERMINISTIC", "1"),
    ]
    return replace(launch, env=(*launch.env, *changes, EnvChange("prepend", "PYTHONPATH", str(HOOK_FOLDER))))

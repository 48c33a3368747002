"""Which of a launch's settings name its inputs and its outputs."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from repro.launch.job import Job
from repro.launch.roles import INPUTS, OUTPUTS, Role
from repro.launch.settings import Setting, lookup_name

_FILE_ENDING = r"(?i).*\.(parquet|jsonl?|csv|tsv|txt|list|arrow|ya?ml|toml|model|pt|pth|bin|ckpt|safetensors|gz|npy)"
_NOT_PATHS = ("", "null", "none", "true", "false", "no", "auto", "???")


class Input(NamedTuple):
    setting: Setting
    role: Role
    path: str

    @property
    def is_file(self) -> bool:
        return bool(re.fullmatch(_FILE_ENDING, self.path))

    @property
    def is_surely_local(self) -> bool:
        """`org/name` may be a name on a hub."""
        return self.is_file or self.path.startswith(("/", "./", "../", "~/")) or self.path.rstrip("/").count("/") > 1


def is_path(text: str) -> bool:
    is_word = text.lower() in _NOT_PATHS or re.fullmatch(r"[0-9.]+(?<![.])", text)
    return not is_word and len(text) < 4096 and not re.search(r"^!|://|[$*?{}\n\0]", text)


def outputs(job: Job, replaced_too: bool = False) -> list[Setting]:
    """`replaced_too` is for where it must be safe: a trainer may let its config win over its flags."""
    settings = job.settings if replaced_too else job.settings.effective()
    return [one for one in settings if one.role in OUTPUTS and len(one.values) == 1 and is_path(one.value)]


def inputs(job: Job) -> Iterator[Input]:
    for setting in (*job.options.effective(), *job.settings.effective()):
        is_read = setting.role in (None, *INPUTS) and not job.is_for_hydra(setting)
        for item in filter(is_path, setting.items if is_read else ()):
            if setting.role or item.lower().endswith((".yaml", ".yml", ".toml")):
                # A count of samples may follow the name.
                yield Input(setting, setting.role or Role.CONFIG, re.sub(r"#[0-9]+$", "", item))


def is_declared(setting: Setting, job: Job) -> bool:
    """Whether the trainer is known to read it."""
    return job.is_recognised and lookup_name(setting.name) in map(lookup_name, job.family.inputs)


def is_in_use(setting: Setting, job: Job) -> bool:
    """A config also holds parts that are switched off, and Hydra's files hold defaults for all that a trainer does."""
    if setting.origin != "config":
        return True
    parts = setting.name.split(".")
    switches = (".".join([*parts[:end], name]) for end in range(1, len(parts)) for name in ("enable", "enabled"))
    is_off = any(job.settings.text(name) == "false" for name in switches)
    is_a_spare_default = setting.is_from_hydra and job.is_recognised and job.family.inputs
    return not is_off and (is_declared(setting, job) or not is_a_spare_default)

"""Which of a trainer's arguments name its inputs and its output, judged by their names."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from repro.plan.arguments import Argument
from repro.plan.job import Job

_OUTPUT = re.compile(
    r"(.*[._])?(save|out|output|outdir|logdir|default_local_dir|default_root_dir"
    r"|(save|out|output|exp|work|log|logging|tensorboard|tb|results?|checkpoints?|ckpt|run)_(dir|path|folder|root))"
)
_ROLES = {
    "config": re.compile(r"(.*[._])?(config|cfg|conf|deepspeed)(_?(file|path|yaml|json))?"),
    "model": re.compile(
        r"(.*[._])?(model|load|partial_pretrain|(model|tokenizer)[._](name_or_path|path)|load_path|pretrained(_model|_path)?"
        r"|resume_from_checkpoint|vocab_file|merge_file|tokenizer_model)"
    ),
    "data": re.compile(
        r"(.*[._])?(data|dataset|(train|val|valid|validation|eval|test|cv)_(data|files?|dataset)"
        r"|(data|dataset|manifest|image)_(path|dir|files?|folder|root))"
    ),
}
_CONFIG_LIMIT_BYTES = 256 << 10
_FILE_ENDING = r"(?i).*\.(parquet|jsonl?|csv|tsv|txt|list|arrow|ya?ml|toml|model|pt|pth|bin|ckpt|safetensors|gz|npy)"


class Input(NamedTuple):
    argument: Argument
    role: str
    path: str

    @property
    def is_file(self) -> bool:
        return bool(re.fullmatch(_FILE_ENDING, self.path))

    @property
    def is_surely_local(self) -> bool:
        """`org/name` may be a name on a hub."""
        return self.is_file or self.path.startswith(("/", "./", "../", "~/")) or self.path.rstrip("/").count("/") > 1


def _plain(argument: Argument) -> str:
    return argument.name.lstrip("-").replace("-", "_").lower()


def _is_path(text: str) -> bool:
    is_word = text.lower() in ("", "null", "none", "true", "false") or re.fullmatch(r"[0-9.]+(?<![.])", text)
    return not is_word and not re.search(r"://|[$*?{}\n]", text)


def outputs(job: Job) -> list[Argument]:
    return [
        argument
        for argument in job.arguments.effective()
        if len(argument.values) == 1
        and _is_path(argument.value)
        and _OUTPUT.fullmatch(_plain(argument))
        and not re.search(r"hdfs|no_|input|load|resume|init", _plain(argument))
    ]


def inputs(job: Job) -> Iterator[Input]:
    for argument in (*job.options.effective(), *job.arguments.effective()):
        name = _plain(argument)
        role = next((role for role, pattern in _ROLES.items() if pattern.fullmatch(name)), None)
        if re.search(r"(^|[._])(save|out|output|cache|export)([._]|$)", name):
            continue
        for item in filter(_is_path, argument.items):
            if role or item.endswith((".yaml", ".yml")):
                # swift writes a sample count after the name.
                yield Input(argument, role or "config", re.sub(r"#[0-9]+$", "", item))


def resolve(path: str, job: Job) -> str:
    """As the trainer sees it. Most trainers expand `~` themselves."""
    home = job.environ.get("HOME", "~")
    return os.path.join(job.environ.get("PWD", ""), home + path[1:] if path.startswith("~/") else path)


def config_texts(job: Job) -> Iterator[str]:
    """The start of each config file that the launch names."""
    for word in job.words[job.options_at :]:
        path = resolve(word.rpartition("=")[2], job)
        if re.search(r"(?i)\.(ya?ml|json|toml|ini|cfg|conf|env)$", path) and os.path.isfile(path):
            with suppress(OSError), open(path, encoding="utf-8-sig", errors="replace") as file:
                # A larger one is data.
                yield file.read() if os.path.getsize(path) <= _CONFIG_LIMIT_BYTES else ""

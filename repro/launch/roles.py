"""What a setting is for, judged by the whole words of its name. "dropout" has no word "out".

A role is a guess, so it may choose a default or give a warning, and never makes an error.
"""

from __future__ import annotations

import re
from enum import Enum
from functools import lru_cache


class Role(Enum):
    CONFIG = "config"
    MODEL = "model"
    DATA = "data"
    # A checkpoint to go on from, which may not exist yet.
    RESUME = "resume"
    # One trainer reads its `--checkpoint_dir`, and another writes it.
    CHECKPOINT = "checkpoint"
    OUTPUT = "output"
    LOG = "log"
    # A cache, or something else that the run may write.
    SCRATCH = "scratch"
    LABEL = "label"


INPUTS = (Role.CONFIG, Role.MODEL, Role.DATA, Role.RESUME)
OUTPUTS = (Role.OUTPUT, Role.CHECKPOINT, Role.LOG)

FOLDERS = {"dir", "dirs", "directory", "folder", "root"}
FILES = {"file", "files", "filename", "json", "yaml"}
_PLACES = {"path", "paths", *FOLDERS, *FILES}
_READS = {"input", "load", "resume", "restore", "init", "pretrained"}
_WRITES = {"save", "out", "output", "outputs", "export", "dump", "result", "results"}
_RUNS = {"run", "exp", "experiment", "job", "project"}
_TRACKERS = {"wandb", "swanlab", "mlflow", "comet", "tensorboard", "tb", "logger"}
_LOGS = {"log", "logs", "logging", *_TRACKERS}
_CHECKPOINTS = {"checkpoint", "checkpoints", "ckpt"}
_CONFIGS = {"config", "cfg", "conf", "deepspeed"}
_MODELS = {"model", "tokenizer", "pretrained", "pretrain", "vocab", "merge"}
_DATA = {"data", "dataset", "datasets"}
_SPLITS = {"train", "val", "valid", "validation", "eval", "test", "cv", "input"}
_PERIODS = {"steps", "step", "interval", "freq", "frequency", "every", "level", "strategy", "limit"}
# Sections in which a bare `save` or `output` is a place. In `model.output`, it is not.
_SECTIONS_OF_A_RUN = {"trainer", "train", "training", "paths", *_RUNS, *_CHECKPOINTS}
_OTHER_OUTPUTS = {("default", "local", "dir"), ("default", "root", "dir"), ("dir", "path")}
_JOINED = re.compile(r"(out|output|save|log|work|exp|data|dir|model|ckpt|cache)(dir|path|root|file)")


@lru_cache(maxsize=1 << 15)
def words_of(name: str) -> tuple[str, ...]:
    """`--saveDir`, `save_dir` and `savedir` have the same two."""
    words = re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
    return tuple(part for word in words for part in _unjoined(word))


def _unjoined(word: str) -> tuple[str, ...]:
    return joined.groups() if (joined := _JOINED.fullmatch(word)) else (word,)


@lru_cache(maxsize=1 << 15)
def role_of(name: str) -> Role | None:
    *sections, own = re.sub(r"\[[0-9]+\]", "", name).split(".")
    section, words = words_of("".join(sections[-1:])), words_of(own)
    # `model.path` is as `model_path`.
    if len(words) == 1 and words[0] in (*_PLACES, "name"):
        words = (*section, *words)
    if not words or {"no", "hdfs", "remote"}.intersection(words):
        return None
    if {"cache", "tmp", "temp"}.intersection(words):
        return Role.SCRATCH
    if _is_label(words):
        return Role.LABEL
    written = None if _READS.intersection(words) else _written_role(words, section, words_of(name))
    return written or _read_role(words)


def _is_label(words: tuple[str, ...]) -> bool:
    *start, last = words
    if last == "name":
        return not start or start[-1] in _RUNS | _TRACKERS
    is_of_a_tracker = last in ("group", "id", "run", "exp", "experiment") and bool(_TRACKERS.intersection(start))
    return last in ("project", "entity", "tag", "tags", "notes", "description", "comment") or is_of_a_tracker


def _written_role(words: tuple[str, ...], section: tuple[str, ...], whole: tuple[str, ...]) -> Role | None:
    *start, last = words
    if words in _OTHER_OUTPUTS:
        return Role.OUTPUT
    if last in _PLACES and start:
        if start[-1] in _LOGS or (_WRITES.intersection(start) and _TRACKERS.intersection(whole)):
            return Role.LOG
        if _WRITES.intersection(start) or (start[-1] in ("work", "run", "exp", "experiment") and last not in FILES):
            return Role.OUTPUT
        return Role.CHECKPOINT if start[-1] in _CHECKPOINTS else None
    if last in ("save", "out", "output"):
        is_alone = not start and (not section or section[-1] in _SECTIONS_OF_A_RUN)
        if is_alone or {"model", *_CHECKPOINTS}.intersection(start):
            return Role.OUTPUT
    return Role.SCRATCH if (_WRITES | _LOGS).intersection(words) else None


def _read_role(words: tuple[str, ...]) -> Role | None:
    *start, last = words
    subject = start[-1] if last in _PLACES and start else last
    if subject in _CONFIGS or last == "yaml":
        return Role.CONFIG
    if subject in ("load", "resume", "restore") or (words[0] == "resume" and subject in (*_CHECKPOINTS, "from")):
        return Role.RESUME
    # `--model_dir` is as often where the model goes.
    if (subject in _MODELS and last != "dir") or words[-3:] == ("name", "or", "path"):
        return Role.MODEL
    if subject in _DATA or (last in _PLACES and subject in ("manifest", "image")):
        return Role.DATA
    return Role.DATA if subject in _SPLITS and last in (*FILES, "path") else None


@lru_cache(maxsize=1 << 15)
def is_bookkeeping(name: str) -> bool:
    """Whether it only says where, when and under which name results are kept, and so seldom moves a loss."""
    words = words_of(name)
    if role_of(name) in (Role.OUTPUT, Role.LOG, Role.LABEL) or words[-2:] == ("report", "to"):
        return True
    own = words_of(name.rpartition(".")[2])
    is_period = bool(own) and own[0] in ("save", "log", "logging") and own[-1] in _PERIODS
    is_cache = bool(own) and own[0] == "cache" and own[-1] in _PLACES
    return is_period or is_cache or bool(_TRACKERS.intersection(words))

"""The settings that run_pglbox.sh takes from its config, read as YAML or as its greps did."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from repro.api import ReproError, Script
from repro.compat.yaml_file import FALSE_WORDS, SIZE_LIMIT_BYTES, as_switch, load_mapping
from repro.compat.yaml_grep import grep_field, parse_yaml2

FULL_GRAPH_PARTS = 1000


class Settings(NamedTuple):
    hdfs_path: str
    local_path: str
    gpus: str
    sharding: bool
    pretrained_model: str
    large_model: bool
    sage_mode: bool
    # The original tests sage_mode in another way on several nodes.
    sage_mode_on_nodes: bool
    metapath_split_opt: bool
    num_part: str
    max_seq_len: str
    on_raid: bool

    @property
    def full_graph(self) -> bool:
        return bool(re.fullmatch(rf"\s*\+?0*{FULL_GRAPH_PARTS}[ \t]*", self.num_part))


_KEYS = {
    "hdfs_path": "graph_data_hdfs_path",
    "local_path": "graph_data_local_path",
    "sage_mode_on_nodes": "sage_mode (on several nodes)",
    "large_model": "pretrained_model (whether it is a 1.5B or 10B model)",
    "on_raid": "graph_data_local_path (whether it is on raid0)",
}


def read(script: Script, path: Path, reader: str, overrides: str, several_nodes: bool) -> Settings:
    if not script.context.exists(path):
        raise ReproError(
            f"the config {path} does not exist. Name one with --config-file, point --workdir at a PaddleRec "
            "checkout, or try --smoke alone"
        )
    content = script.context.read_bytes(path, SIZE_LIMIT_BYTES)
    text = os.fsdecode(content).replace("\0", "")
    config = {} if reader == "grep" else load_mapping(content, path)
    script.secrets += sorted(passwords(config, text))
    by_grep = from_grep(text)
    if reader == "grep":
        return by_grep
    for warning in reading_warnings(config, from_yaml(config, path), by_grep, several_nodes):
        script.warn(f"{path}: {warning}")
    # The trainer's `-o key=number` replaces a key of the config, and the exports must follow.
    return from_yaml({**config, **dict(re.findall(r"(\w+)=(\S+)", overrides))}, path)


def from_grep(text: str) -> Settings:
    def word(key: str) -> str:
        return parse_yaml2(text, key).rstrip("\n")

    def field(key: str, number: int = 2, selector: str = "") -> str:
        return grep_field(text, key, number, selector).rstrip("\n")

    model, local_path = word("pretrained_model"), word("graph_data_local_path")
    return Settings(
        hdfs_path=word("graph_data_hdfs_path"),
        local_path=local_path,
        gpus=re.sub(r"[][]", "", grep_field(text, "gpus", 2, selector="gpus:")).rstrip("\n"),
        sharding=field("sharding", 1) == "sharding",
        pretrained_model=model,
        large_model="1.5B" in model or "10B" in model,
        sage_mode=field("sage_mode") in ("True", "true"),
        sage_mode_on_nodes=word("sage_mode").strip("\n") == "True",
        metapath_split_opt=field("metapath_split_opt") in ("True", "true"),
        num_part=field("num_part").strip("\t\n"),
        max_seq_len=word("max_seq_len"),
        on_raid="raid0" in local_path,
    )


def from_yaml(config: Mapping[str, Any], path: Path) -> Settings:
    def text(key: str) -> str:
        value = config.get(key)
        if isinstance(value, list | dict) or "\0" in str(value):
            raise ReproError(f"{path}: {key} must be one plain value")
        return "" if value is None else str(value).strip()

    def number(key: str) -> str:
        if not re.fullmatch(r"[0-9]*", text(key)):
            raise ReproError(f"{path}: {key} must be a whole number, not {text(key)!r}")
        return text(key)

    def switch(key: str) -> bool:
        return as_switch(config.get(key), key, path)

    model, local_path = text("pretrained_model"), text("graph_data_local_path")
    sharding = config.get("sharding")
    return Settings(
        hdfs_path=text("graph_data_hdfs_path"),
        local_path=local_path,
        gpus=_gpus(config.get("gpus"), path),
        sharding=bool(sharding) and not (isinstance(sharding, str) and sharding.lower() in FALSE_WORDS),
        pretrained_model=model,
        large_model=bool(re.search(r"(?<![0-9])(?<![0-9]\.)(1\.5|10)B", model)),
        sage_mode=switch("sage_mode"),
        sage_mode_on_nodes=switch("sage_mode"),
        metapath_split_opt=switch("metapath_split_opt"),
        num_part=number("num_part"),
        max_seq_len=number("max_seq_len"),
        on_raid="raid0" in local_path.split("/"),
    )


def _gpus(value: Any, path: Path) -> str:
    entries = value if isinstance(value, list) else [] if value is None else str(value).strip("[] ").split(",")
    ids = [str(entry).strip() for entry in entries if entry != ""]
    if not all(re.fullmatch(r"[0-9]+", entry) for entry in ids):
        raise ReproError(f"{path}: gpus must be a list of device numbers, such as [0, 1]")
    return ",".join(ids)


def reading_warnings(
    config: Mapping[str, Any], settings: Settings, by_grep: Settings, several_nodes: bool
) -> Iterator[str]:
    """Where the original script, or the trainer, reads the config in another way."""
    differing = [name for name in Settings._fields if getattr(settings, name) != getattr(by_grep, name)]
    if not several_nodes or "sage_mode" in differing:
        differing = [name for name in differing if name != "sage_mode_on_nodes"]
    for name in differing:
        yield (
            f"{_KEYS.get(name, name)} is {getattr(settings, name)!r}, but the original script's grep reads "
            f"{getattr(by_grep, name)!r}; --yaml-reader grep reproduces that"
        )
    for key in ("sage_mode", "metapath_split_opt", "sharding"):
        if isinstance(config.get(key), str) and config[key] and not getattr(settings, key):
            yield f"{key} is the text {config[key]!r}, which the trainer takes for true; write False without quotes"
    if not settings.num_part:
        yield f"num_part is not set, so the graph counts as partial; {FULL_GRAPH_PARTS} means the full graph"


def passwords(config: Mapping[str, Any], text: str) -> set[str]:
    """Hadoop accounts are `user,password`. The download script and the trainer both print them."""
    keys = ("graph_data_fs_ugi", "fs_ugi", "output_fs_ugi")
    accounts = [str(config.get(key) or "") for key in keys]
    accounts += [account for key in keys for account in parse_yaml2(text, key).split()]
    accounts = [account.strip("' ") for account in accounts if account not in ("null", "~")]
    return {(account.partition(",")[2] or account).strip() for account in accounts if not account.endswith(",")} - {""}

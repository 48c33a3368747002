"""The trainer's flags, and the keys of a PGLBox config that the tiny trainer honours."""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from repro.compat import yaml_file
from repro.errors import ReproError
from repro.smoke.flags import Parser

BUILT_IN = Path(__file__).resolve().with_name("config.yaml")
_CHOICES = {
    "loss_type": ("nce", "hinge", "sigmoid"),
    "sage_layer_type": ("LightGCN", "GraphSAGEMean", "GraphSAGEBow", "GraphSAGEMax", "GIN", "GAT", "TransformerConv"),
    "sage_act": ("relu", "tanh", "sigmoid", "gelu", ""),
}
_LIMITS = {"emb_size": 1024, "walk_len": 1000, "neg_num": 100, "epochs": 1000}
NEIGHBOURHOOD_LIMIT = 250


@dataclass(frozen=True)
class Config:
    graph_data_local_path: str
    etype2files: str
    ntype2files: str
    meta_path: str
    symmetry: bool = True
    slots: tuple[int, ...] = ()
    walk_len: int = 8
    walk_times: int = 10
    win_size: int = 2
    neg_num: int = 5
    emb_size: int = 64
    batch_size: int = 1024
    epochs: int = 1
    init_range: float = 0.1
    sparse_lr: float = 0.05
    dense_lr: float = 0.001
    loss_type: str = "nce"
    margin: float = 2.0
    sage_mode: bool = False
    sage_layer_type: str = "LightGCN"
    sage_alpha: float = 0.9
    sage_act: str = ""
    samples: tuple[int, ...] = (5,)
    need_train: bool = True
    need_inference: bool = True
    infer_node_type: str = ""
    warm_start_from: str = ""
    # Ours: go on from the run's own last model, up to `epochs`.
    resume: bool = False

    @property
    def meta_paths(self) -> list[list[str]]:
        return [path.split("-") for path in re.split(r"[;,]", re.sub(r"[][\s]", "", self.meta_path)) if path]


def load(argv: Sequence[str], built_in_graph: Path) -> Config:
    parser = Parser("pglbox")
    parser.add_argument("-m", "--config_yaml", type=Path, required=True)
    parser.add_argument("-o", "--opt", nargs="*", default=[])
    parser.add_argument("--profiler_options")
    args = parser.parse_args(argv)
    path = args.config_yaml
    if not path.is_file():
        parser.error(f"the config {path} does not exist")
    values = yaml_file.load_mapping(path.read_bytes(), path)
    for assignment in args.opt:
        match = re.fullmatch(r"(\w+)=(-?[0-9]+)", assignment.strip())
        if not match:
            parser.error(f"-o takes key=INTEGER, as upstream does, not {assignment!r}")
        if match[1] not in values and match[1] not in Config.__dataclass_fields__:
            parser.error(f"-o {match[1]}: the config has no such key")
        values[match[1]] = int(match[2])
    if path.resolve() == BUILT_IN:
        values["graph_data_local_path"] = str(built_in_graph)

    fields = [
        field
        for field in dataclasses.fields(Config)
        if values.get(field.name) not in (None, "") or field.default is dataclasses.MISSING
    ]
    config = Config(
        **{field.name: _convert(field.name, str(field.type), values.get(field.name), path) for field in fields}
    )
    if config.sage_mode and math.prod(config.samples) > NEIGHBOURHOOD_LIMIT:
        raise ReproError(
            f"{path}: samples multiply to over {NEIGHBOURHOOD_LIMIT}, the limit of a smoke run; lower them"
        )
    # Upstream reads the graph from the working directory; a config that travels with its graph works too.
    beside_config = path.parent / config.graph_data_local_path
    if not Path(config.graph_data_local_path).exists() and beside_config.exists():
        return dataclasses.replace(config, graph_data_local_path=str(beside_config))
    return config


def _convert(key: str, kind: str, value: Any, path: Path) -> Any:
    def refuse(wanted: str) -> ReproError:
        return ReproError(f"{path}: {key} must be {wanted}" + ("" if value in (None, "") else f", not {value!r}"))

    if kind == "bool":
        return yaml_file.as_switch(value, key, path)
    if kind.startswith("tuple"):
        if not isinstance(value, list) or not all(re.fullmatch(r"[1-9][0-9]*", str(entry)) for entry in value):
            raise refuse("a list of positive whole numbers")
        return tuple(map(int, value))
    if value in (None, "") or isinstance(value, list | dict):
        raise refuse("set to one plain value")
    text = str(value).strip()
    if kind == "int":
        highest = _LIMITS.get(key, 10**9)
        if not re.fullmatch(r"[0-9]{1,10}", text) or not 1 <= int(text) <= highest:
            raise refuse(f"a whole number from 1 to {highest:,}")
        return int(text)
    if kind == "float":
        # YAML reads 5e-6, without a point, as text.
        if not re.fullmatch(r"([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?", text):
            raise refuse("a number from 0 up")
        return float(text)
    choices = {choice.lower(): choice for choice in _CHOICES.get(key, (text,))}
    if text.lower() not in choices:
        raise refuse(f"one of {', '.join(filter(None, choices.values()))} in a smoke run")
    return choices[text.lower()]

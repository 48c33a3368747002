"""Answers one question inside the trainer's own Python, which may be old and has no repro."""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import json
import re
import sys
from typing import Any


def module_file(name: str) -> dict[str, str | None]:
    """Without importing the packages above it, which may take a minute."""
    first, *rest = name.split(".")
    spec = importlib.util.find_spec(first)
    for part in rest:
        folders = list(spec.submodule_search_locations or []) if spec else []
        spec = importlib.machinery.PathFinder.find_spec(part, folders)
    return {"file": (spec.origin or "") if spec else None}


def import_failure(name: str) -> dict[str, str | None]:
    try:
        importlib.import_module(name)
    except Exception as error:
        cause = error.__cause__ or error
        return {"failure": f"{type(cause).__name__}: {cause}".splitlines()[0][:200]}
    return {"failure": None}


def parquet_shape(paths: list[str]) -> dict[str, Any]:
    parquet = importlib.import_module("pyarrow.parquet")
    shapes = {}
    for path in paths:
        try:
            file = parquet.ParquetFile(path)
            shapes[path] = {"rows": file.metadata.num_rows, "columns": file.schema_arrow.names}
        except (OSError, ValueError) as error:
            shapes[path] = {"failure": str(error).splitlines()[0][:200]}
    return shapes


def unknown_keys(folder: str, config_name: str | None, overrides: list[str]) -> dict[str, str | None]:
    """Each key that Hydra refuses, with the closest one that it has."""
    hydra = importlib.import_module("hydra")
    unknown: dict[str, str | None] = {}
    with hydra.initialize_config_dir(folder, version_base=None):
        for _ in range(len(overrides) + 1):
            kept = [word for word in overrides if word.partition("=")[0] not in unknown]
            try:
                config = hydra.compose(config_name, kept)
            except hydra.errors.ConfigCompositionException as error:
                if not (refused := re.search(r"Could not override '([^']+)'", str(error))):
                    return unknown
                unknown[refused[1]] = None
            else:
                keys = _keys(importlib.import_module("omegaconf").OmegaConf.to_container(config), "")
                close = importlib.import_module("difflib").get_close_matches
                return {key: next(iter(close(key, keys, 1, 0.8)), None) for key in unknown}
    return unknown


def _keys(node: Any, start: str) -> list[str]:
    if not isinstance(node, dict):
        return [start[:-1]]
    return [key for name, value in node.items() for key in _keys(value, f"{start}{name}.")]


if __name__ == "__main__":
    question, *details = json.loads(sys.argv[1])
    print("\n" + json.dumps(globals()[question](*details)))

"""Reading PGLBox's node and edge files."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from repro.errors import ReproError
from repro.smoke.pglbox.config import Config

SIZE_LIMIT_BYTES = 64 << 20


def list_files(config: Config) -> tuple[dict[str, list[Path]], dict[str, list[Path]]]:
    """The files of each node type, and of each edge type."""
    root = Path(config.graph_data_local_path)
    if not root.is_dir():
        raise ReproError(
            f"the graph's folder {root} does not exist, and --smoke downloads nothing. "
            "Set graph_data_local_path, or leave out --config-file to train the built-in graph"
        )
    nodes, edges = (_files_by_type(root, key, getattr(config, key)) for key in ("ntype2files", "etype2files"))
    size = sum(path.stat().st_size for path in {path for files in (*nodes.values(), *edges.values()) for path in files})
    if size > SIZE_LIMIT_BYTES:
        raise ReproError(
            f"the graph in {root} has {size >> 20:,} MiB, over a smoke run's {SIZE_LIMIT_BYTES >> 20}; pass a sample"
        )
    return nodes, edges


def _files_by_type(root: Path, key: str, listing: str) -> dict[str, list[Path]]:
    files = {}
    for entry in filter(None, map(str.strip, listing.split(","))):
        kind, _, name = map(str.strip, entry.partition(":"))
        path = root / name
        if not name or not path.exists():
            raise ReproError(f"{key}: {entry!r} must be `type:path`, with a file or folder in {root}")
        found = sorted(path.iterdir()) if path.is_dir() else [path]
        files[kind] = [file for file in found if file.is_file() and not file.name.startswith((".", "_"))]
    return files


def rows(path: Path, shape: str) -> Iterator[tuple[str, list[str]]]:
    """Each line's place, for errors, and its fields."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(file, 1):
                fields = [field.strip('"') for field in line.split()]
                if len(fields) == 1:
                    raise ReproError(f"{path}:{number}: expected `{shape}`, but found {line.strip()[:60]!r}")
                if fields:
                    yield f"{path}:{number}", fields
    except UnicodeDecodeError:
        raise ReproError(f"{path} is not UTF-8 text; unpack it, or save it as UTF-8") from None
    except OSError as error:
        raise ReproError(f"cannot read {path}: {error.strerror}") from None


def node_id(text: str, place: str) -> int:
    value = int(text) if text.isascii() and text.isdigit() and len(text) <= 20 else 0
    if not 0 < value < 2**64:
        raise ReproError(
            f"{place}: {text[:30]!r} is not a node id; ids are whole numbers from 1 to 2^64 - 1, with no header"
        )
    return value

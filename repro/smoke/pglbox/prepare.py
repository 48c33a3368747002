"""Generates the built-in graph, whose nodes fall into communities. A user's own graph is only checked."""

from __future__ import annotations

import random
import sys
from pathlib import Path

from repro.errors import guarded
from repro.smoke.files import write_text
from repro.smoke.pglbox import config, reader

COMMUNITIES, _PARTS = 8, 4
_USERS, _ITEMS, _SHOPS = range(1000, 1320), range(2000, 2160), range(3000, 3016)


def main() -> int:
    output = Path(sys.argv[1])
    settings = config.load(sys.argv[2:], output / "data")
    if settings.graph_data_local_path == str(output / "data"):
        write_graph(output / "data")
    reader.list_files(settings)
    return 0


def write_graph(folder: Path) -> None:
    """A node's community is its id modulo COMMUNITIES."""
    draw = random.Random(0)

    def neighbour(node: int, among: range) -> int:
        return draw.choice(among if draw.random() < 0.03 else among[node % COMMUNITIES :: COMMUNITIES])

    kinds = {"user": _USERS, "item": _ITEMS, "shop": _SHOPS}
    tables = {
        "node_types": [(node, f"{kind}\t{node}") for kind, nodes in kinds.items() for node in nodes],
        "user2item": [(user, f"{user}\t{neighbour(user, _ITEMS)}") for user in _USERS for _ in range(6)],
        "item2shop": [(item, f"{item}\t{neighbour(item, _SHOPS)}") for item in _ITEMS],
    }
    for name, rows in tables.items():
        for part in range(_PARTS):
            write_text(
                folder / name / f"part-{part:05d}", "".join(f"{row}\n" for node, row in rows if node % _PARTS == part)
            )


if __name__ == "__main__":
    sys.exit(guarded(main))

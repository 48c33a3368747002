"""A typed graph in memory, with metapath walks and neighbour sampling. Nodes are numbered in the order of their ids."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import cycle, islice, pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from repro.errors import ReproError
from repro.smoke.pglbox import reader
from repro.smoke.pglbox.config import Config

Indices = NDArray[np.int64]
NOWHERE = -1
_FEATURES_PER_NODE = 16


class Adjacency:
    def __init__(self, edges: Indices, node_count: int) -> None:
        # With symmetry, sharded files hold an edge in the shard of each end.
        keys = np.unique(edges[:, 0] * node_count + edges[:, 1])
        self._targets = np.append(keys % node_count, NOWHERE)
        self._starts = np.searchsorted(keys // node_count, np.arange(node_count + 1))

    def sources(self) -> Indices:
        return np.flatnonzero(np.diff(self._starts))

    def step(self, nodes: Indices, random: np.random.RandomState) -> Indices:
        """A random neighbour of each node, or NOWHERE."""
        first = self._starts[nodes]
        degree = np.where(nodes == NOWHERE, 0, self._starts[nodes + 1] - first)
        picked = first + (random.random_sample(nodes.shape) * degree).astype(np.int64)
        return self._targets[np.where(degree > 0, picked, -1)]


class Graph:
    def __init__(self, config: Config) -> None:
        node_files, edge_files = reader.list_files(config)
        self.types, features = _read_nodes(node_files, config.slots)
        id_pairs = {kind: _read_edges(files) for kind, files in edge_files.items()}
        self.ids = np.unique(
            np.concatenate([np.array(list(self.types), np.uint64), *(p.ravel() for p in id_pairs.values())])
        )
        edges = {kind: np.searchsorted(self.ids, pairs) for kind, pairs in id_pairs.items()}
        for kind, pairs in list(edges.items()) if config.symmetry else ():
            reverse = "2".join(reversed(kind.split("2")))
            edges[reverse] = np.concatenate([edges.get(reverse, pairs[:0]), pairs[:, ::-1]])
        _check_meta_paths(config.meta_paths, edges)
        self.edge_count = sum(map(len, id_pairs.values()))
        self.by_type = {kind: Adjacency(pairs, len(self.ids)) for kind, pairs in edges.items()}
        self.any_type = Adjacency(np.concatenate(list(edges.values())), len(self.ids))
        self.table_rows, self.table_size = self._number_features(features)

    def walks(self, meta_path: list[str], length: int, times: int, most: int, random: np.random.RandomState) -> Indices:
        """One walk to a row, from up to `most` starts. A walk that ends early is filled with NOWHERE."""
        sources = self.by_type[meta_path[0]].sources()
        steps = [
            np.tile(sources, times) if len(sources) * times <= most else np.resize(random.permutation(sources), most)
        ]
        for kind in islice(cycle(meta_path), length - 1):
            steps.append(self.by_type[kind].step(steps[-1], random))
        return np.stack(steps, axis=1)

    def neighbourhoods(self, nodes: Indices, fan_outs: Iterable[int], random: np.random.RandomState) -> list[Indices]:
        """`nodes`, then for each hop a row of samples for every node of the hop before, flattened."""
        hops = [nodes]
        for fan_out in fan_outs:
            origins = np.repeat(hops[-1], fan_out)
            sampled = self.any_type.step(origins, random)
            hops.append(np.where(sampled == NOWHERE, origins, sampled))
        return hops

    def _number_features(self, features: dict[int, list[str]]) -> tuple[Indices, int]:
        """The embedding table has a row for each node, then one for each slot value. A node is the sum of its rows."""
        count = len(self.ids)
        numbers = {
            name: count + index for index, name in enumerate(sorted({n for names in features.values() for n in names}))
        }
        table_rows = np.full((count, 1 + max(map(len, features.values()), default=0)), NOWHERE)
        table_rows[:, 0] = np.arange(count)
        for index, names in zip(
            np.searchsorted(self.ids, np.array(list(features), np.uint64)), features.values(), strict=True
        ):
            table_rows[index, 1 : 1 + len(names)] = [numbers[name] for name in names]
        return table_rows, count + len(numbers)


def skip_gram_pairs(walks: Indices, window: int) -> Indices:
    """Each two different nodes at most `window` apart on a walk."""
    shifts = range(1, min(window, walks.shape[1] - 1) + 1)
    pairs = np.concatenate(
        [np.empty((0, 2), np.int64), *(np.stack([walks[:, :-n].ravel(), walks[:, n:].ravel()], 1) for n in shifts)]
    )
    return pairs[(pairs[:, 1] != NOWHERE) & (pairs[:, 0] != pairs[:, 1])]


def _read_nodes(
    files_by_type: dict[str, list[Path]], slots: tuple[int, ...]
) -> tuple[dict[int, str], dict[int, list[str]]]:
    types, features = {}, {}
    prefixes = tuple(f"{slot}:" for slot in slots)
    for path in sorted({path for files in files_by_type.values() for path in files}):
        for place, (kind, text, *fields) in reader.rows(path, "type<TAB>id"):
            node = reader.node_id(text, place)
            # One file may hold several types, of which the config names those it wants.
            if kind in files_by_type:
                types[node] = kind
                if wanted := [field for field in fields if field.startswith(prefixes)]:
                    features[node] = wanted[:_FEATURES_PER_NODE]
    return types, features


def _read_edges(files: list[Path]) -> NDArray[np.uint64]:
    rows = (row for path in files for row in reader.rows(path, "src<TAB>dst"))
    return np.fromiter(
        (reader.node_id(text, place) for place, fields in rows for text in fields[:2]), np.uint64
    ).reshape(-1, 2)


def _check_meta_paths(meta_paths: list[list[str]], edges: dict[str, Indices]) -> None:
    for kind in [kind for path in meta_paths for kind in path] or [""]:
        if kind not in edges:
            raise ReproError(
                f"meta_path names the edge type {kind!r}, but etype2files and symmetry give {', '.join(edges)}"
            )
    for path in meta_paths:
        for before, after in pairwise(path):
            if before.rpartition("2")[2] != after.partition("2")[0]:
                raise ReproError(f"meta_path: {after} cannot follow {before}, which ends at another type of node")

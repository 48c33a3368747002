"""The training loop. As on a parameter server, the table stays on the host and each batch pulls its rows."""

from __future__ import annotations

import logging
import os
import sys
import time
from pathlib import Path

import numpy as np
import paddle

from repro.errors import ReproError
from repro.messages import counted
from repro.smoke.files import replacing
from repro.smoke.pglbox.config import Config, load
from repro.smoke.pglbox.graph import NOWHERE, Graph, Indices, skip_gram_pairs
from repro.smoke.pglbox.model import Encoder, pair_loss
from repro.smoke.pglbox.paddle_job import Job, start_job

# Real configs have batches of 80,000, which would make one step of a small graph's epoch.
_LEAST_BATCHES, _LARGEST_BATCH = 40, 2048
_MOST_PAIRS = 300_000
_MODEL_FILE = "model.npz"

log = logging.getLogger("pglbox")


def main() -> int:
    output = Path(os.environ.get("REPRO_SMOKE_OUTPUT", ".repro/smoke/pglbox"))
    config = load(sys.argv[1:], Path(os.environ.get("REPRO_SMOKE_DATA", output / "data")))
    _start_logging()
    graph, job = Graph(config), start_job()
    log.info(f"device {paddle.get_device()}, {counted(job.world_size, 'node')}, paddle {paddle.__version__}")
    log.info(f"graph: {len(graph.ids)} nodes, {graph.edge_count} edges; sage_mode: {config.sage_mode}")
    trainer = Trainer(config, graph, job)
    if config.resume or config.warm_start_from:
        trainer.load(output / "working_root/model" if config.resume else Path(config.warm_start_from))
    for _ in range(trainer.epoch if config.resume else 0, config.epochs if config.need_train else 0):
        trainer.train_epoch()
        if job.rank == 0:
            trainer.save(output / "working_root/model")
    if config.need_inference and job.rank == 0:
        trainer.write_embeddings(output / "working_root/embedding/part-00000")
    print(f"{time.strftime('%Y-%m-%d %H:%M:%S')},{int(time.time() * 1000) % 1000:03d} - INFO - Run Success, Exit.")
    return 0


class Trainer:
    def __init__(self, config: Config, graph: Graph, job: Job) -> None:
        self.config, self.graph, self.job = config, graph, job
        random = np.random.RandomState(0)
        self.table = random.uniform(-config.init_range, config.init_range, (graph.table_size, config.emb_size)).astype(
            "float32"
        )
        self.encoder = Encoder(config)
        # Drawn by NumPy, so that every device and Paddle release starts from the same weights.
        for parameter in self.encoder.parameters():
            parameter.set_value(
                (random.normal(0, config.emb_size**-0.5, parameter.shape) * (parameter.ndim > 1)).astype("float32")
            )
        # Adagrad's sums of squared gradients: one for each row of the table, and one for each dense weight.
        self.table_sums = np.zeros((graph.table_size, 1), "float32")
        self.dense_sums = [np.zeros(parameter.shape, "float32") for parameter in self.encoder.parameters()]
        self.epoch = self.batches_seen = 0

    def train_epoch(self) -> None:
        self.epoch += 1
        random = np.random.RandomState(self.epoch)
        pairs = self._pairs(random)
        size = max(2, self.job.world_size, min(self.config.batch_size, _LARGEST_BATCH, len(pairs) // _LEAST_BATCHES))
        if len(pairs) < size:
            raise ReproError("the walks gave too few pairs to train on; check the edge files, meta_path and walk_len")
        log.info(f"epoch[{self.epoch}]: {len(pairs)} pairs, in batches of {size}")
        losses = []
        for start in range(0, len(pairs) - size + 1, size):
            began = time.perf_counter()
            losses.append(self._step(pairs[start : start + size], random))
            self.batches_seen += 1
            log.info(
                f"Speed {time.perf_counter() - began:.3f} sec/batch \t "
                f"Batch:{self.batches_seen}\t  Loss:{losses[-1]:.6f} \t"
            )
        if not np.isfinite(losses).all():
            raise ReproError(f"the loss is not finite in epoch {self.epoch}; lower sparse_lr, or suspect this stack")
        # Upstream calls its mean loss "auc".
        log.info(f"Train: Epoch {self.epoch} | auc: {np.mean(losses):.6f}")

    def _pairs(self, random: np.random.RandomState) -> Indices:
        config = self.config
        most = max(1, _MOST_PAIRS // (len(config.meta_paths) * config.walk_len * config.win_size))
        walks = [self.graph.walks(path, config.walk_len, config.walk_times, most, random) for path in config.meta_paths]
        return random.permutation(skip_gram_pairs(np.concatenate(walks), config.win_size))

    def _step(self, pairs: Indices, random: np.random.RandomState) -> float:
        """Every node draws the same batch, and computes the loss of its own share."""
        job, config = self.job, self.config
        # Negatives are the partners of other pairs in the batch.
        partners = np.stack([pairs[:, 1], *(random.permutation(pairs[:, 1]) for _ in range(config.neg_num))], axis=1)
        nodes = np.unique(pairs)
        vectors, rows, pulled = self._encode(nodes, random)
        sources, candidates = (
            _take(vectors, np.searchsorted(nodes, n[job.rank :: job.world_size])) for n in (pairs[:, 0], partners)
        )
        loss = pair_loss(sources, candidates, config)
        loss.backward()

        gradient = job.total(pulled.grad).numpy()
        self.table_sums[rows] += np.square(gradient).mean(1, keepdims=True)
        self.table[rows] -= config.sparse_lr * gradient / np.sqrt(self.table_sums[rows] + 1e-6)
        for parameter, sums in zip(self.encoder.parameters(), self.dense_sums, strict=True):
            gradient = job.total(parameter.grad).numpy()
            sums += np.square(gradient)
            parameter.set_value(parameter.numpy() - config.dense_lr * gradient / np.sqrt(sums + 1e-6))
        self.encoder.clear_gradients()
        return float(job.total(loss.detach().reshape([1])).numpy()[0]) / len(pairs)

    def _encode(self, nodes: Indices, random: np.random.RandomState) -> tuple[paddle.Tensor, Indices, paddle.Tensor]:
        """The nodes' vectors; the table rows that they depend on; and those rows as the tensor that gets a gradient."""
        hops = [self.graph.table_rows[hop] for hop in self.graph.neighbourhoods(nodes, self.encoder.fan_outs, random)]
        rows = np.setdiff1d(np.concatenate(hops), [NOWHERE])
        pulled = paddle.to_tensor(self.table[rows], stop_gradient=False)
        present = [paddle.to_tensor((hop != NOWHERE)[..., None].astype("float32")) for hop in hops]
        features = [
            (_take(pulled, np.searchsorted(rows, hop)) * mask).sum(1) for hop, mask in zip(hops, present, strict=True)
        ]
        return self.encoder(features), rows, pulled

    def _arrays(self) -> dict[str, np.ndarray]:
        dense = {f"dense_{index}": parameter.numpy() for index, parameter in enumerate(self.encoder.parameters())}
        sums = {f"dense_sums_{index}": sums for index, sums in enumerate(self.dense_sums)}
        progress = np.array([self.epoch, self.batches_seen])
        return {
            "ids": self.graph.ids,
            "table": self.table,
            "table_sums": self.table_sums,
            "progress": progress,
            **dense,
            **sums,
        }

    def save(self, folder: Path) -> None:
        with replacing(folder / _MODEL_FILE) as file:
            np.savez(file, **self._arrays())  # type: ignore[arg-type,unused-ignore]
        log.info(f"saved the model of epoch {self.epoch} in {folder}")

    def load(self, folder: Path) -> None:
        path = folder / _MODEL_FILE
        if not path.is_file():
            raise ReproError(f"warm_start_from: {path} does not exist; name a smoke run's working_root/model, or null")
        saved = dict(np.load(path))
        shapes = [{name: array.shape for name, array in arrays.items()} for arrays in (saved, self._arrays())]
        if shapes[0] != shapes[1] or not np.array_equal(saved["ids"], self.graph.ids):
            raise ReproError(
                f"warm_start_from: {path} is not a smoke run's model of this graph and these sizes; set it to null"
            )
        self.table, self.table_sums, (self.epoch, self.batches_seen) = (
            saved["table"],
            saved["table_sums"],
            saved["progress"].tolist(),
        )
        for index, parameter in enumerate(self.encoder.parameters()):
            parameter.set_value(saved[f"dense_{index}"])
            self.dense_sums[index] = saved[f"dense_sums_{index}"]

    def write_embeddings(self, path: Path) -> None:
        ids, wanted = self.graph.ids.tolist(), set(filter(None, self.config.infer_node_type.split(";")))
        nodes = np.flatnonzero([not wanted or self.graph.types.get(node) in wanted for node in ids])
        random = np.random.RandomState(0)
        with replacing(path) as file, paddle.no_grad():
            for start in range(0, len(nodes), _LARGEST_BATCH):
                chunk = nodes[start : start + _LARGEST_BATCH]
                for node, vector in zip(chunk, self._encode(chunk, random)[0].numpy().tolist(), strict=True):
                    file.write(f"{ids[node]}\t{' '.join(format(value, '.6g') for value in vector)}\n".encode())
        log.info(f"wrote {len(nodes)} embeddings to {path}")


def _take(vectors: paddle.Tensor, indices: Indices) -> paddle.Tensor:
    """A lookup as an embedding, since only that has a deterministic gradient on a GPU."""
    return paddle.nn.functional.embedding(paddle.to_tensor(indices), vectors)


def _start_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("[%(levelname)s] %(asctime)s [%(filename)12s:%(lineno)5d]:\t%(message)s"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False

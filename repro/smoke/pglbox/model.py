"""The dense part of the model: neighbour aggregation and the skip-gram loss."""

from __future__ import annotations

import paddle
from paddle import nn
from paddle.nn import functional

from repro.smoke.pglbox.config import Config

_NCE_SHARPNESS = 5


class Aggregator(nn.Layer):
    """Combines each node's [nodes, dim] vector with its sampled neighbours' [nodes, samples, dim]."""

    def __init__(self, kind: str, dim: int) -> None:
        super().__init__()
        self.kind = kind
        if kind not in ("LightGCN", "GraphSAGEBow"):
            self.own, self.others = nn.Linear(dim, dim), nn.Linear(dim, dim)

    def forward(self, own: paddle.Tensor, neighbours: paddle.Tensor) -> paddle.Tensor:
        if self.kind == "LightGCN":
            return neighbours.mean(1)
        if self.kind == "GraphSAGEBow":
            return own + neighbours.mean(1)
        query, values = self.own(own), self.others(neighbours)
        if self.kind in ("GAT", "TransformerConv"):
            scores = (query.unsqueeze(1) * values).sum(-1, keepdim=True) * own.shape[-1] ** -0.5
            return (functional.softmax(scores, 1) * values).sum(1)
        return query + {"GraphSAGEMean": values.mean, "GraphSAGEMax": values.max, "GIN": values.sum}[self.kind](1)


class Encoder(nn.Layer):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.fan_outs = config.samples if config.sage_mode else ()
        self.layers = nn.LayerList([Aggregator(config.sage_layer_type, config.emb_size) for _ in self.fan_outs])

    def forward(self, hops: list[paddle.Tensor]) -> paddle.Tensor:
        """Fold the outermost hop inwards, layer by layer, until the nodes themselves are left."""
        alpha, current = self.config.sage_alpha, hops
        for layer in self.layers:
            merged = [
                layer(current[hop], current[hop + 1].reshape([-1, self.fan_outs[hop], self.config.emb_size]))
                for hop in range(len(current) - 1)
            ]
            if len(merged) > 1 and self.config.sage_act:
                merged = [getattr(functional, self.config.sage_act)(vectors) for vectors in merged]
            current = [alpha * hops[hop] + (1 - alpha) * vectors for hop, vectors in enumerate(merged)]
        return current[0]


def pair_loss(sources: paddle.Tensor, candidates: paddle.Tensor, config: Config) -> paddle.Tensor:
    """Summed over the pairs. `candidates` is [pairs, 1 + neg_num, dim], with the true partner first."""
    scores = (sources.unsqueeze(1) * candidates).sum(-1)
    positive, negative = scores[:, :1], scores[:, 1:]
    if config.loss_type == "hinge":
        return functional.relu(negative - positive + config.margin).sum()
    if config.loss_type == "sigmoid":
        return config.neg_num * functional.softplus(-positive).sum() + functional.softplus(negative).sum()
    return -functional.log_softmax(_NCE_SHARPNESS * scores, 1)[:, 0].sum()

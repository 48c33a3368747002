"""The flags of icefall's zipformer/pretrain.py, with its defaults."""

from __future__ import annotations

import argparse
import ast
import sys
from collections.abc import Sequence
from pathlib import Path

from repro.smoke.flags import Parser, non_negative_number, positive_integer

_PER_STACK = (
    "downsampling_factor",
    "feedforward_dim",
    "num_heads",
    "encoder_dim",
    "encoder_unmasked_dim",
    "cnn_module_kernel",
)


def parse(argv: Sequence[str] | None = None) -> argparse.Namespace:
    parser = Parser("zipformer")
    _add_honoured(parser)
    honoured = {action.dest for action in parser._actions}
    _add_without_effect(parser)
    args = parser.parse_args(sys.argv[1:] if argv is None else argv)
    args.without_effect = [k for k, v in vars(args).items() if k not in honoured and v != parser.get_default(k)]
    stacks = len(args.num_encoder_layers)
    for name in _PER_STACK:
        values = getattr(args, name)
        if len(values) not in (1, stacks):
            parser.error(f"--{name.replace('_', '-')} has {len(values)} entries for {stacks} encoder stacks")
        setattr(args, name, values * stacks if len(values) == 1 else values)
    if any(dim % heads for dim, heads in zip(args.encoder_dim, args.num_heads, strict=True)):
        parser.error("each --encoder-dim must be a multiple of its --num-heads")
    if args.start_epoch > args.num_epochs:
        parser.error(f"--start-epoch {args.start_epoch} is past --num-epochs {args.num_epochs}; nothing would train")
    return args


def _add_honoured(parser: Parser) -> None:
    parser.add_all(
        comma_list,
        num_encoder_layers="2,2,3,4,3,2",
        downsampling_factor="1,2,4,8,4,2",
        feedforward_dim="512,768,1024,1536,1024,768",
        num_heads="4,4,4,8,4,4",
        encoder_dim="192,256,384,512,384,256",
        cnn_module_kernel="31,31,15,15,15,31",
    )
    parser.add_all(conv_layers, conv_feature_layers="[(512,10,5)] + [(512,3,2)] * 4 + [(512,2,2)] * 2")
    parser.add_all(positive_integer, num_epochs=400, start_epoch=1, accum_grad=1, mask_length=10, max_keep_size=1024000)
    parser.add_all(int, seed=42, master_port=12354)
    parser.add_all(Path, exp_dir="zipformer/exp", manifest_dir="data/kmeans")
    parser.add_all(boolean, use_multi_node=False, use_fp16=False, do_normalize=True, shuffle=True)
    parser.add_all(
        non_negative_number, base_lr=0.045, lr_batches=7500, lr_hours=10000, warmup_batches=1000, warmup_start=0
    )
    parser.add_all(
        non_negative_number, max_duration=200, quadratic_duration=None, min_keep_size=32000, max_sample_size=1024000
    )
    parser.add_all(
        non_negative_number, label_rate=50, sample_rate=16000, mask_prob=0.65, feature_grad_mult=1, dropout_input=0
    )
    parser.add_argument("--num-classes", type=positive_integer, nargs="+", default=[504])


def _add_without_effect(parser: Parser) -> None:
    parser.add_all(
        comma_list, encoder_unmasked_dim=(192,), query_head_dim=(32,), value_head_dim=(12,), pos_head_dim=(4,)
    )
    parser.add_all(str, extractor_mode="default", attn_type="", pos_enc_type="abs")
    parser.add_all(int, pos_dim=48, mask_min_space=1, mask_channel_length=10, mask_channel_min_space=1, world_size=1)
    parser.add_all(int, required_seq_len_multiple=2, start_batch=0, save_every_n=10000, keep_last_k=100000)
    parser.add_all(int, average_period=200, num_buckets=1000, num_cuts_for_bins_estimate=1000000, num_workers=8)
    parser.add_all(float, mask_other=0, mask_channel_prob=0, mask_channel_other=0, logit_temp=0.1, ref_duration=600)
    parser.add_all(float, pred_masked_weight=1, pred_nomask_weight=0, dropout_features=0)
    parser.add_all(bool, conv_bias=False, no_mask_overlap=False, no_mask_channel_overlap=False)
    parser.add_all(bool, skip_masked=False, skip_nomask=False, checkpoint_activations=False)
    parser.add_all(boolean, tensorboard=True, bucketing_sampler=True, drop_last=True, random_crop=True)
    parser.add_all(boolean, print_diagnostics=False, sanity_check=False, inf_check=False)
    parser.add_argument("--loss-weights", type=float, nargs="*", default=[10])
    for flag in ("--mask-selection", "--mask-channel-selection"):
        parser.add_argument(flag, choices=["static", "uniform", "normal", "poisson"], default="static")


def boolean(text: str) -> bool:
    yes, no = ("1", "true", "t", "yes", "y"), ("0", "false", "f", "no", "n")
    if text.lower() not in yes + no:
        raise ValueError(text)
    return text.lower() in yes


def comma_list(text: str) -> tuple[int, ...]:
    return tuple(map(positive_integer, text.split(",")))


def conv_layers(text: str) -> list[tuple[int, ...]]:
    """Lists of (channels, kernel, stride), joined by + and repeated by *. Upstream passes this text to eval."""

    def evaluate(node: ast.expr) -> list[tuple[int, ...]]:
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
            return evaluate(node.left) + evaluate(node.right)
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
            return evaluate(node.left) * int(ast.literal_eval(node.right))
        return [tuple(positive_integer(str(size)) for size in (a, b, c)) for a, b, c in ast.literal_eval(node)]

    try:
        return evaluate(ast.parse(text, mode="eval").body)
    except SyntaxError:
        raise ValueError(text) from None

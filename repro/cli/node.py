"""`repro node TARGET [ARGS]`, which a submitted job runs on each node."""

from __future__ import annotations

import argparse
from dataclasses import replace

from repro.cli.parser import count, seconds
from repro.cli.run_options import add_run_options, run_options_from
from repro.cli.script_options import ScriptParser, setup_from
from repro.errors import ReproError
from repro.record.store import Store

# As long as torchrun itself waits.
_NODE_CHECK_SECONDS = 900


def add_node_options(parser: argparse.ArgumentParser) -> None:
    add_run_options(parser)
    add = parser.add_mutually_exclusive_group().add_argument
    add("--gpus", "--gpus-per-node", metavar="N", type=count, help="NVIDIA GPUs on each node")
    add("--npus", "--npus-per-node", metavar="N", type=count, help="Ascend NPUs on each node")
    parser.add_argument(
        "--if-changed",
        choices=["warn", "fail"],
        help="where the code has changed while the job was in the queue (default: warn)",
    )
    help_ = f"how long the nodes wait for each other before a launch (default: {_NODE_CHECK_SECONDS})"
    parser.add_argument("--node-check-timeout", metavar="SECONDS", type=seconds, help=help_)


def devices_of(options: argparse.Namespace) -> tuple[str, int] | None:
    return ("gpus", options.gpus) if options.gpus else ("npus", options.npus) if options.npus else None


def main(argv: list[str]) -> int:
    from repro.cluster.node import run_node
    from repro.compat.allocation import allocation_of
    from repro.trace.watchdog import with_watchdog

    parser = ScriptParser("node", traces=False)
    add_node_options(parser)
    parser.add_target("TARGET")
    options = parser.parse_args(argv)
    setup = setup_from(options, parser.target(options))
    if not (allocation := allocation_of(setup.environ)):
        raise ReproError(
            "this is not a node of a Slurm job or of our Kubernetes Job; use `repro submit` or `repro run`", 2
        )
    # `--env REPRO_HOME=...` and `--workdir` are how a pod is told of a volume.
    store = Store(setup.cwd, setup.environ)
    run_options, wait = (
        replace(run_options_from(options, ["node", *argv]), store=store),
        options.node_check_timeout or _NODE_CHECK_SECONDS,
    )
    return with_watchdog(
        lambda: run_node(setup, run_options, allocation, devices_of(options), wait, options.if_changed == "fail")
    )

"""PaddleRec's run_pglbox.sh: graph training on the GPU parameter server."""

from __future__ import annotations

import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

import repro
from repro.compat import yaml_file
from repro.devices.kinds import CUDA
from repro.devices.visible import visible_count
from repro.errors import ReproError
from repro.plan import Download, Plan
from repro.recipes.kit.builder import PlanBuilder
from repro.recipes.kit.context import Context
from repro.recipes.kit.nodes import inside_scheduler_job, is_allocated, node_log
from repro.recipes.kit.options import integer, one_of, option, parse_value, port
from repro.recipes.kit.smoke import SmokeRun
from repro.recipes.kit.trainer_args import Flags
from repro.recipes.pglbox import config as pglbox_config
from repro.recipes.pglbox import data, env

TRAINER = "tools/static_pglbox_trainer.py"
CONFIG = "models/graph/config.yaml"
SMOKE_CONFIG = Path(repro.__file__).absolute().parent / "smoke/pglbox/config.yaml"
ARCHIVES = "https://paddlerec.bj.bcebos.com/benchmark/pgl"
EXAMPLE = """\
In a PaddleRec checkout; and a small graph of your own, with no checkout or GPU:
  {program} --config-file models/graph/lightgcn.yaml
  {program} --smoke --config-file my_graph.yaml"""


@dataclass(frozen=True)
class Options:
    config_file: str | None = option(None, f"The model's YAML config (default: {CONFIG})")
    yaml_reader: str = option(
        "yaml", "'yaml', or 'grep' to read the config as the original does", one_of("yaml", "grep")
    )
    log_dir: str = option("log", "Folder for the logs", variable="LOG_DIR")
    dependency_url: str = option(f"{ARCHIVES}/dependency_py310.tar.gz", "Archive with Python and Hadoop, or 'none'")
    data_url: str = option(f"{ARCHIVES}/data.tar.gz", "Archive with the default graph")
    overwrite_data: bool = option(
        False, "Replace the graph's folder even if it holds files that repro did not put there"
    )
    edges_split_mode: str = option("hard", "How nodes share the edges: 'hard' or 'fennel'", one_of("hard", "fennel"))
    pserver_port: int = option(29011, "Port of the parameter server on a single node", port)


def plan(options: Options, context: Context) -> Plan:
    script = PlanBuilder("pglbox", context)
    falls_back = _has_nothing_to_run(script)
    if falls_back:
        notice = f"This is the built-in demo graph, not a real job: {context.workdir} has no {CONFIG} or {TRAINER}."
        script.echo(notice)
        script.closing_lines.append(f"{notice} Pass --workdir to run a PaddleRec checkout.")
    smoke = SmokeRun(script, CUDA) if context.smoke or falls_back else None
    if not smoke:
        script.require_device("cuda")
        script.require_trainer(TRAINER, "a PaddleRec checkout")

    default_config = SMOKE_CONFIG if smoke else context.path(CONFIG)
    flags = Flags({"-m": context.input_file(options.config_file) if options.config_file else default_config})
    flags.update([re.sub(r"^--config_yaml\b", "-m", re.sub(r"^--opt\b", "-o", word)) for word in context.trainer_args])
    config_file = context.path(flags["-m"])
    _join_allocation(script)
    nodes = parse_value("MPI_NODE_NUM", script.environ.get("MPI_NODE_NUM") or "1", integer(0))
    settings = _read_config(script, options, config_file, flags["-o"], several_nodes=nodes > 1)
    logs = smoke.folder / "log" if smoke else context.path(options.log_dir)
    trainer_id = script.environ.get("PADDLE_TRAINER_ID", "")
    node = int(trainer_id) if nodes > 1 and trainer_id.isdecimal() else 0

    script.echo("begin to train...")
    script.export(GLOG_v=0)
    if not smoke:
        script.unset("PYTHONHOME", "PYTHONPATH")
        if options.dependency_url.lower() != "none":
            script.add(Download(options.dependency_url, str(context.path("dependency")), archive_root="dependency"))
        data.fetch_graph(
            script,
            settings,
            config_file,
            options.data_url,
            options.overwrite_data,
            node_log(logs / "graph_data.log", node),
        )
    settings = settings._replace(gpus="0" if smoke else _usable_gpus(script, settings.gpus))
    env.export_settings(script, settings, nodes, options.edges_split_mode, options.pserver_port)

    if smoke:
        if config_file == SMOKE_CONFIG and context.exists(CONFIG):
            script.echo(f"using the built-in graph; `--config-file {CONFIG}` would train that config's graph")
        script.export(REPRO_SMOKE_DATA=smoke.folder / "data", REPRO_SMOKE_OUTPUT=smoke.folder)
        smoke.prepare(flags)
        command = [sys.executable, "-u", "-m", smoke.module, *flags]
    else:
        _use_downloaded_tools(script, context.path("dependency"))
        command = ["python", "-u", TRAINER, *flags]
    script.launch(
        command,
        node_log(logs / "trainer.0.log", node),
        raise_core_limit=not smoke,
        print_program_path=True,
        device=smoke.device.name if smoke else "cuda",
        failure_line=None if smoke else "Something failed in cluster_train_and_infer.py",
    )
    return script.build()


def _has_nothing_to_run(script: PlanBuilder) -> bool:
    context = script.context
    if not context.bare_call or context.smoke or inside_scheduler_job(script.environ):
        return False
    return not context.exists(CONFIG) and not context.exists(TRAINER)


def _join_allocation(script: PlanBuilder) -> None:
    environ = script.environ
    if is_allocated(environ) and "MPI_NODE_NUM" not in environ:
        from repro.compat.allocation import allocation_of

        if (allocation := allocation_of(environ)) and allocation.nodes > 1:
            script.export({name: value for name, value in allocation.paddle_variables().items() if name not in environ})


def _read_config(
    script: PlanBuilder, options: Options, path: Path, overrides: str, several_nodes: bool
) -> pglbox_config.Settings:
    if not script.context.exists(path):
        raise ReproError(
            f"the config {path} does not exist. Name one with --config-file, point --workdir at a PaddleRec "
            "checkout, or try --smoke alone"
        )
    content = script.context.read_bytes(path, yaml_file.SIZE_LIMIT_BYTES)
    text = os.fsdecode(content).replace("\0", "")
    config = {} if options.yaml_reader == "grep" else yaml_file.load_mapping(content, path)
    script.secrets += sorted(pglbox_config.passwords(config, text))
    by_grep = pglbox_config.from_grep(text)
    if options.yaml_reader == "grep":
        return by_grep
    settings = pglbox_config.from_yaml(config, path)
    script.warnings += (
        f"{path}: {warning}" for warning in pglbox_config.reading_warnings(config, settings, by_grep, several_nodes)
    )
    # The trainer's `-o key=number` replaces a key of the config, and the exports must follow.
    return pglbox_config.from_yaml({**config, **dict(re.findall(r"(\w+)=(\S+)", overrides))}, path)


def _usable_gpus(script: PlanBuilder, gpus: str) -> str:
    """Paddle counts within the visible devices, so a config written for eight cards cannot run on two."""
    visible = visible_count(CUDA, script.environ)
    if not visible or all(int(number) < visible for number in re.findall(r"[0-9]+", gpus)):
        return gpus
    usable = ",".join(map(str, range(visible)))
    script.warn(f"the config's gpus are {gpus}, but CUDA_VISIBLE_DEVICES leaves {visible}; using {usable}")
    return usable


def _use_downloaded_tools(script: PlanBuilder, dependency: Path) -> None:
    hadoop, python = dependency / "hadoop-client/hadoop", dependency / "cpython-3.10.0"
    jemalloc = str(dependency / "libjemalloc.so")
    # The loader splits LD_PRELOAD at spaces and colons, and has no way to quote them.
    script.export_if_exists("LD_PRELOAD", "./dependency/libjemalloc.so" if re.search(r"[\s:]", jemalloc) else jemalloc)
    script.export(DEPENDENCY_HOME="./dependency", HADOOP_HOME=hadoop, GZSHELL=dependency / "gzshell")
    script.prepend("PATH", hadoop / "bin")
    script.prepend("PATH", python / "bin")
    script.prepend("LD_LIBRARY_PATH", python / "lib")

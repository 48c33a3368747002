"""PaddleRec's run_pglbox.sh: graph training on the GPU parameter server."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from repro.api import Context, Flags, Plan, Script, integer, node_log, one_of, option, parse_value, port
from repro.recipes.pglbox import config, data, env

TRAINER = "tools/static_pglbox_trainer.py"
CONFIG = "models/graph/config.yaml"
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
    script = Script("pglbox", context)
    script.require_device("cuda")
    script.require_trainer(TRAINER, "a PaddleRec checkout")

    flags = Flags({"-m": context.input_file(options.config_file) if options.config_file else context.path(CONFIG)})
    flags.update([re.sub(r"^--config_yaml\b", "-m", re.sub(r"^--opt\b", "-o", word)) for word in script.arguments])
    config_file = context.path(flags["-m"])
    env.join_allocation(script)
    nodes = parse_value("MPI_NODE_NUM", script.env("MPI_NODE_NUM") or "1", integer(0))
    settings = config.read(script, config_file, options.yaml_reader, flags["-o"], several_nodes=nodes > 1)
    trainer_id = script.env("PADDLE_TRAINER_ID")
    node = int(trainer_id) if nodes > 1 and trainer_id.isdecimal() else 0
    logs = context.path(options.log_dir)

    script.announce("begin to train...")
    script.export(GLOG_v=0)
    script.unset("PYTHONHOME", "PYTHONPATH")
    if options.dependency_url.lower() != "none":
        script.download(options.dependency_url, "dependency", archive_root="dependency")
    data_log = node_log(logs / "graph_data.log", node)
    data.fetch_graph(script, settings, config_file, options.data_url, options.overwrite_data, data_log)

    settings = settings._replace(gpus=_usable_gpus(script, settings.gpus))
    env.export_settings(script, settings, nodes, options.edges_split_mode, options.pserver_port)
    _use_downloaded_tools(script, context.path("dependency"))
    script.launch(
        ["python", "-u", TRAINER, *flags],
        node_log(logs / "trainer.0.log", node),
        raise_core_limit=True,
        print_program_path=True,
        device="cuda",
        failure_line="Something failed in cluster_train_and_infer.py",
    )
    return script.build()


def _usable_gpus(script: Script, gpus: str) -> str:
    """Paddle counts within the visible devices, so a config written for eight cards cannot run on two."""
    visible = script.visible_count("cuda")
    if not visible or all(int(number) < visible for number in re.findall(r"[0-9]+", gpus)):
        return gpus
    usable = ",".join(map(str, range(visible)))
    script.warn(f"the config's gpus are {gpus}, but CUDA_VISIBLE_DEVICES leaves {visible}; using {usable}")
    return usable


def _use_downloaded_tools(script: Script, dependency: Path) -> None:
    hadoop, python = dependency / "hadoop-client/hadoop", dependency / "cpython-3.10.0"
    jemalloc = str(dependency / "libjemalloc.so")
    # The loader splits LD_PRELOAD at spaces and colons, and has no way to quote them.
    script.export_if_exists("LD_PRELOAD", "./dependency/libjemalloc.so" if re.search(r"[\s:]", jemalloc) else jemalloc)
    script.export(DEPENDENCY_HOME="./dependency", HADOOP_HOME=hadoop, GZSHELL=dependency / "gzshell")
    script.prepend("PATH", hadoop / "bin")
    script.prepend("PATH", python / "bin")
    script.prepend("LD_LIBRARY_PATH", python / "lib")

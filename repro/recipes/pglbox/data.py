"""Where pglbox's graph comes from: the default archive, or HDFS through the checkout's own script."""

from __future__ import annotations

import re
from pathlib import Path

from repro.errors import ReproError
from repro.plan import Download
from repro.recipes.kit.builder import PlanBuilder
from repro.recipes.pglbox.config import Settings

HDFS_SCRIPT = "tools/utils/static_ps/download_graph_data.sh"


def fetch_graph(script: PlanBuilder, settings: Settings, config: Path, url: str, overwrite: bool, log: Path) -> None:
    if not settings.local_path:
        message = f"{config}: graph_data_local_path is empty; set it to the graph's folder, such as ./data/"
        if settings.hdfs_path:
            raise ReproError(message)
        script.block(message)
    folder = script.context.path(settings.local_path or "data")
    done = str(folder / "download.done")
    if not settings.hdfs_path:
        script.echo("download default graph data")
        script.add(Download(url, str(folder), archive_root="data", overwrite=overwrite, success_file=done))
        return

    script.echo("download your graph data")
    if not script.context.exists(HDFS_SCRIPT):
        script.block(f"graph_data_hdfs_path needs {HDFS_SCRIPT}; point --workdir at a PaddleRec checkout")
    arguments = {
        "graph_data_hdfs_path": settings.hdfs_path,
        "graph_data_local_path": settings.local_path,
        "the config's path": str(config),
    }
    for name, value in arguments.items():
        # Not a blocker, which --no-check would lift: `rm -rf /my data` deletes /my.
        if re.search(r"^-|[ \t\n]" if name == "graph_data_hdfs_path" else r"^-|[ \t\n*?[]", value):
            raise ReproError(
                f"{name} is {value!r}. {HDFS_SCRIPT} leaves its paths unquoted, also after `rm -rf`, "
                "so use one without spaces, wildcards or a leading dash"
            )
    if config.is_relative_to(folder):
        raise ReproError(
            f"{HDFS_SCRIPT} would delete {folder}, which holds the config; choose another graph_data_local_path"
        )
    script.command(
        ["bash", script.context.path(HDFS_SCRIPT), *arguments.values()],
        log,
        replaces=str(folder),
        overwrite=overwrite,
        success_file=done,
        failure_file=str(folder / "download.fail"),
    )

"""Where pglbox's graph comes from: the default archive, or HDFS through the checkout's own script."""

from __future__ import annotations

import re
from pathlib import Path

from repro.api import Plan, ReproError, Script
from repro.plan import Command
from repro.recipes.pglbox.config import Settings

HDFS_SCRIPT = "tools/utils/static_ps/download_graph_data.sh"
ARCHIVE_LINE = "download default graph data"
HDFS_LINE = "download your graph data"
_NO_FOLDER = "graph_data_local_path is empty; set it to the graph's folder, such as ./data/"


def fetch_graph(script: Script, settings: Settings, config: Path, url: str, overwrite: bool, log: Path) -> None:
    if not settings.local_path:
        script.block(f"{config}: {_NO_FOLDER}")
    folder = script.context.path(settings.local_path or "data")
    done = str(folder / "download.done")
    if not settings.hdfs_path:
        script.announce(ARCHIVE_LINE)
        script.download(url, folder, archive_root="data", overwrite=overwrite, success_file=done)
        return

    script.announce(HDFS_LINE)
    if not script.context.exists(HDFS_SCRIPT):
        script.block(f"graph_data_hdfs_path needs {HDFS_SCRIPT}; point --workdir at a PaddleRec checkout")
    script.command(
        ["bash", script.context.path(HDFS_SCRIPT), settings.hdfs_path, settings.local_path, config],
        log,
        replaces=str(folder),
        overwrite=overwrite,
        success_file=done,
        failure_file=str(folder / "download.fail"),
    )


def refuse_unsafe_paths(plan: Plan) -> None:
    """These are not blockers, which --no-check would lift: `rm -rf /my data` deletes /my."""
    for step in plan.steps:
        if isinstance(step, Command) and step.replaces:
            hdfs_path, local_path, config = step.argv[2:]
            if not local_path:
                raise ReproError(f"{config}: {_NO_FOLDER}")
            _refuse_unquoted("graph_data_hdfs_path", hdfs_path, r"^-|[ \t\n]")
            _refuse_unquoted("graph_data_local_path", local_path, r"^-|[ \t\n*?[]")
            _refuse_unquoted("the config's path", config, r"^-|[ \t\n*?[]")
            if Path(config).is_relative_to(step.replaces):
                raise ReproError(
                    f"{HDFS_SCRIPT} would delete {step.replaces}, which holds the config; "
                    "choose another graph_data_local_path"
                )


def _refuse_unquoted(name: str, path: str, unsafe: str) -> None:
    if re.search(unsafe, path):
        raise ReproError(
            f"{name} is {path!r}. {HDFS_SCRIPT} leaves its paths unquoted, also after `rm -rf`, "
            "so use one without spaces, wildcards or a leading dash"
        )

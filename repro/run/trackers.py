"""The variables that keep a test run from posting to the user's experiment tracker."""

from __future__ import annotations

import os

_OFFLINE = {
    "WANDB_MODE": "disabled",
    "SWANLAB_MODE": "disabled",
    "NEPTUNE_MODE": "debug",
    "CLEARML_OFFLINE_MODE": "1",
    "COMET_START_ONLINE": "0",
    "COMET_MODE": "OFFLINE",
    # Its newer releases refuse a plain folder without this.
    "MLFLOW_ALLOW_FILE_STORE": "true",
}


def offline_variables(folder: str) -> dict[str, str]:
    """`folder` is one that is deleted after the run."""
    store = f"file://{os.path.join(folder, 'mlruns')}"
    return {**_OFFLINE, "MLFLOW_TRACKING_URI": store, "REPRO_MLFLOW_STORE": store}

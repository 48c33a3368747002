"""Noting the run that a trainer makes in W&B or MLflow, and keeping a test run away from their servers."""

from __future__ import annotations

import os
from typing import Any, Callable

from .imports import wrap
from .state import Probe

Function = Callable[..., Any]


def follow_trackers(probe: Probe) -> None:
    def note(kind: str, facts: Callable[[], dict[str, Any]]) -> None:
        def write() -> None:
            known = {name: str(value) for name, value in facts().items() if value}
            probe.events.write({"event": "tracker", "kind": kind, "job": probe.job, **known})

        probe.safely(write)

    def starting_wandb(init: Function, /, *args: Any, **kwargs: Any) -> Any:
        if probe.options.is_a_test:
            return init(*args, **{**kwargs, "mode": "disabled"})
        run = init(*args, **kwargs)
        if not getattr(run, "disabled", False):
            is_online = not getattr(run, "offline", False)
            note("wandb", lambda: {"id": run.id, "url": is_online and run.url, "folder": os.path.dirname(run.dir)})
        return run

    def starting_mlflow(create: Function, client: Any, /, *args: Any, **kwargs: Any) -> Any:
        run = create(client, *args, **kwargs)
        place, info = str(client.tracking_uri), run.info
        page = f"{place.rstrip('/')}/#/experiments/{info.experiment_id}/runs/{info.run_id}"
        if not probe.options.is_a_test:
            note(
                "mlflow",
                lambda: {"id": info.run_id, **({"url": page} if place.startswith("http") else {"folder": place})},
            )
        return run

    def choosing_a_store(choose: Function, /, *args: Any, **kwargs: Any) -> Any:
        """A server that the trainer's code names would win over the variable."""
        return os.environ.get("REPRO_MLFLOW_STORE") or choose(*args, **kwargs)

    def follow_wandb(wandb: Any) -> None:
        # A folder of its logs is importable under that name.
        if hasattr(wandb, "init"):
            wrap(wandb, "init", starting_wandb)

    def follow_mlflows_stores(utils: Any) -> None:
        for name in ("get_tracking_uri", "_resolve_tracking_uri"):
            wrap(utils, name, choosing_a_store)

    probe.after_import("wandb", follow_wandb)
    probe.after_import(
        "mlflow.tracking.client", lambda module: wrap(module.MlflowClient, "create_run", starting_mlflow)
    )
    if probe.options.is_a_test:
        probe.after_import("mlflow.tracking._tracking_service.utils", follow_mlflows_stores)

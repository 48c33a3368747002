"""A rank's last collectives, from torch's flight recorder. A thread answers, since the main one may be stuck."""

from __future__ import annotations

import json
import os
import pickle
import threading
import time
from contextlib import suppress
from typing import Any, Callable

from .health import Health
from .imports import wrap
from .options import STACKS_WANTED
from .state import Probe

_POLL_SECONDS = 0.25
_RECORDERS = ("_dump_fr_trace", "_dump_nccl_trace")


def answer_requests(torch: Any, probe: Probe, health: Health) -> None:
    started: set[int] = set()

    def joining(init: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if os.getpid() not in started and os.path.exists(health.path("stack")):
            started.add(os.getpid())
            open(health.path("joined"), "w").close()
            threading.Thread(target=_serve, args=(torch, probe, health), name="repro-probe", daemon=True).start()
        return init(*args, **kwargs)

    if torch.distributed.is_available():
        # Whoever has imported `init_process_group` by name, it looks this one up when it is called.
        wrap(torch.distributed.distributed_c10d, "_new_process_group_helper", joining)


def _serve(torch: Any, probe: Probe, health: Health) -> None:
    request, answered = os.path.join(probe.options.private, STACKS_WANTED), 0
    while True:
        time.sleep(_POLL_SECONDS)
        with suppress(Exception):
            if (asked := os.stat(request).st_mtime_ns) != answered:
                answered = asked
                with open(draft := health.path("draft"), "w") as file:
                    json.dump(_state(torch), file)
                os.replace(draft, health.path("collectives"))


def _state(torch: Any) -> dict[str, Any]:
    group, native = torch.distributed, torch._C._distributed_c10d
    entries = []
    for name in _RECORDERS:
        with suppress(Exception):
            entries += pickle.loads(getattr(native, name)(True, False, False)).get("entries", ())
    # `state` says "scheduled" also of one that has ended.
    waiting = next((entry for entry in entries if not entry.get("retired")), None)
    place = {"rank": group.get_rank(), "world": group.get_world_size()} if group.is_initialized() else {}
    return {**place, "waits_in": waiting and _described(waiting), "last": _described(entries[-1]) if entries else None}


def _described(entry: dict[str, Any]) -> dict[str, Any]:
    name = str(entry.get("profiling_name", "")).rpartition(":")[2]
    number = entry.get("p2p_seq_id") if entry.get("is_p2p") else entry.get("collective_seq_id")
    return {"name": name, "number": number, "group": str(entry["process_group"][0]), "sizes": entry.get("input_sizes")}

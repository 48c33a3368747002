"""Answering the runner's request for this process's stack, and for a rank's last collectives."""

from __future__ import annotations

import json
import os
import sys
from contextlib import suppress
from typing import Any

from .options import STACKS_WANTED

_RECORDERS = ("_dump_fr_trace", "_dump_nccl_trace")
_MOST_FRAMES = 200


class StackAnswers:
    def __init__(self, folder: str, answer_path: str, main_thread: int) -> None:
        self._request, self._path, self._main_thread = os.path.join(folder, STACKS_WANTED), answer_path, main_thread
        self._answered = self._asked_at()
        # A loader's worker is forked with a copy of its rank's group.
        self._is_a_worker = _has_joined()

    def _asked_at(self) -> int:
        return os.stat(self._request).st_mtime_ns if os.access(self._request, os.F_OK) else 0

    def look(self) -> None:
        """Call it from another thread. That holds the GIL, so the main thread's frames stand still."""
        if (asked := self._asked_at()) == self._answered:
            return
        self._answered = asked
        frames: list[list[Any]] = []
        frame: Any = sys._current_frames().get(self._main_thread)
        while frame and len(frames) < _MOST_FRAMES:
            frames.append([frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code.co_name])
            frame = frame.f_back
        answer = {"frames": frames}
        with suppress(Exception):
            if _has_joined() and not self._is_a_worker:
                answer.update(_collectives(sys.modules["torch"]))
        with open(draft := f"{self._path}.draft", "w") as file:
            json.dump(answer, file)
        os.replace(draft, self._path)


def _has_joined() -> bool:
    with suppress(AttributeError, KeyError):
        return bool(sys.modules["torch.distributed"].is_initialized())
    return False


def _collectives(torch: Any) -> dict[str, Any]:
    """Return what torch's flight recorder knows."""
    import pickle

    group, native = torch.distributed, torch._C._distributed_c10d
    entries = []
    for name in _RECORDERS:
        with suppress(Exception):
            entries += pickle.loads(getattr(native, name)(True, False, False)).get("entries", ())
    # `state` says "scheduled" also of one that has ended.
    waiting = next((entry for entry in entries if not entry.get("retired")), None)
    place = {"rank": group.get_rank(), "world": group.get_world_size()}
    return {
        **place,
        "waits_in": waiting and _described(waiting, native),
        "last": _described(entries[-1], native) if entries else None,
    }


def _described(entry: dict[str, Any], native: Any) -> dict[str, Any]:
    name = str(entry.get("profiling_name", "")).rpartition(":")[2]
    number = entry.get("p2p_seq_id") if entry.get("is_p2p") else entry.get("collective_seq_id")
    group, members = str(entry["process_group"][0]), None
    # The group may have been destroyed.
    with suppress(Exception):
        members = native._resolve_process_group(group).size()
    return {"name": name, "number": number, "group": group, "sizes": entry.get("input_sizes"), "members": members}

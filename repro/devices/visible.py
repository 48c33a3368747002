"""Reading the lists of visible devices."""

from __future__ import annotations

import re
from collections.abc import Mapping

from repro.devices.kinds import NPU, DeviceKind
from repro.errors import ReproError


def visible_ids(kind: DeviceKind, environ: Mapping[str, str]) -> list[str] | None:
    """The devices that the caller or a scheduler made visible; None where neither chose any."""
    text = environ.get(kind.visible_variable or "", "")
    if not text.strip():
        return _container_npus(environ.get("ASCEND_VISIBLE_DEVICES", "")) if kind is NPU else None
    ids: list[str] = []
    for entry in filter(None, map(str.strip, text.split(","))):
        # The runtime stops reading at a negative id, which is how people hide every device.
        if re.fullmatch(r"-[0-9]+|NoDevFiles", entry):
            break
        if not re.fullmatch(r"[0-9]+|(GPU|MIG)-[\w/-]+", entry):
            raise ReproError(f"{kind.visible_variable}={text}: {entry!r} is not a device id; list ids such as 0,1,3")
        if entry in ids:
            raise ReproError(f"{kind.visible_variable}={text} names device {entry} twice; list each once")
        ids.append(entry)
    return ids


def visible_count(kind: DeviceKind, environ: Mapping[str, str]) -> int | None:
    """How many devices a real run gets; None where nobody chose any."""
    ids = visible_ids(kind, environ)
    if ids == []:
        name = kind.visible_variable or ""
        raise ReproError(f"{name}={environ[name]} leaves no device visible; list ids such as 0,1,3")
    return len(ids) if ids else None


def _container_npus(text: str) -> list[str] | None:
    """Ascend's container runtime mounts the chips in this list, and they are numbered from 0 inside."""
    count = 0
    for entry in filter(None, map(str.strip, text.split(","))):
        match = re.fullmatch(r"(?:Ascend\w+-)?([0-9]{1,3})(?:-([0-9]{1,3}))?", entry)
        if not match:
            return None
        count += int(match[2] or match[1]) - int(match[1]) + 1
    return [str(index) for index in range(count)] or None

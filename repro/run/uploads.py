"""Holding back the uploads that a test run makes with a program, and listing all that were held back."""

from __future__ import annotations

import os
import shlex
import shutil
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from repro import messages
from repro.masking.redactor import Secrets
from repro.masking.secrets import mask_text
from repro.plan import EnvChange
from repro.trace.programs import UPLOADERS

_SCRIPT = Path(__file__).resolve().with_name("upload_call.py")
_MOST_NAMED = 5


class HeldUploads:
    def __init__(self, folder: str, real: Callable[[str], str], secrets: Secrets) -> None:
        """`folder` is the test run's own."""
        self._bin, self._real, self._secrets = Path(folder, "bin"), real, secrets
        self.list_path = os.path.join(folder, "uploads")

    def __enter__(self) -> HeldUploads:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(FileNotFoundError):
            text = mask_text(self._real(os.fsdecode(Path(self.list_path).read_bytes())), tuple(self._secrets.values))
            held = list(dict.fromkeys(text.splitlines()))
            messages.note(f"repro: uploads held back: {messages.some(held, _MOST_NAMED)}")

    @property
    def front(self) -> list[str]:
        """Return the words that go before such a program."""
        return [sys.executable, "-I", "-S", str(_SCRIPT), self.list_path]

    def path_changes(self, environ: Mapping[str, str]) -> list[EnvChange]:
        """Put a stand-in for each such program first on PATH, for the calls that a trainer makes itself."""
        programs = {name: path for name in UPLOADERS if (path := shutil.which(name, path=environ.get("PATH")))}
        for name, path in programs.items():
            self._bin.mkdir(exist_ok=True)
            if not (stand_in := self._bin / name).exists():
                stand_in.write_bytes(os.fsencode(f'#!/bin/sh\nexec {shlex.join([*self.front, path])} "$@"\n'))
                stand_in.chmod(0o700)
        return [EnvChange("prepend", "PATH", str(self._bin))] if programs else []

"""What detection may ask of a machine. Tests pass their own root, PATH and packages."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.machinery import PathFinder
from pathlib import Path

from repro.compat.programs import find_program

# A driver's tool hangs on a faulty card.
TOOL_TIME_LIMIT_SECONDS = 20


@dataclass(frozen=True)
class Lack:
    """Why something cannot be used here, and what to do about it."""

    reason: str
    fix: str

    def __str__(self) -> str:
        return f"{self.reason}; {self.fix}"


@dataclass(frozen=True)
class Availability:
    # The usable devices' names, in order.
    devices: tuple[str, ...] = ()
    driver: str | None = None
    lack: Lack | None = None
    # The card works, but not with this framework's build.
    unsupported_card: bool = False


@dataclass(frozen=True)
class Machine:
    environ: Mapping[str, str] = field(default_factory=lambda: dict(os.environ))
    root: Path = Path("/")
    import_path: Sequence[str] = field(default_factory=lambda: tuple(sys.path))

    def output_of(self, program: str, *arguments: str) -> str | None:
        """What a tool prints; None where it is absent, fails or hangs."""
        path = find_program(program, self.environ, self.root)
        if not path:
            return None
        try:
            done = subprocess.run(
                [path, *arguments], env=self.environ, capture_output=True, timeout=TOOL_TIME_LIMIT_SECONDS, check=True
            )
        except (OSError, subprocess.SubprocessError):
            return None
        return done.stdout.decode(errors="replace")

    def has_package(self, name: str) -> bool:
        return self._package_folder(name) is not None

    def build_fact(self, package: str, name: str) -> str | None:
        """A constant from the version module of torch, torch_npu or paddle, read as text."""
        folder = self._package_folder(package)
        for path in (folder / "version.py", folder / "version" / "__init__.py") if folder else ():
            match = re.search(rf"^{name}\s*(?::[^=\n]+)?=\s*(.+)$", self.read(path), re.MULTILINE)
            if match:
                value = match[1].strip().strip("'\"")
                return None if value in ("None", "False", "[]", "") else value
        return None

    def source_of(self, package: str) -> str:
        folder = self._package_folder(package)
        return self.read(folder / "__init__.py") if folder else ""

    def has_pci_device(self, vendor: str, classes: tuple[str, ...]) -> bool:
        """Cards show on the bus even without their driver."""
        return any(
            self.read(card / "vendor").startswith(vendor) and self.read(card / "class").startswith(classes)
            for card in self.root.glob("sys/bus/pci/devices/*")
        )

    def read(self, path: Path) -> str:
        try:
            return path.read_text(encoding="utf-8", errors="replace")
        except OSError:
            return ""

    def _package_folder(self, name: str) -> Path | None:
        spec = PathFinder.find_spec(name, list(self.import_path))
        # A plain folder of that name has no origin, and is no install.
        return Path(spec.origin).parent if spec and spec.origin else None

"""`repro helpers`: where the shell drop-ins are."""

from __future__ import annotations

from pathlib import Path

import repro
from repro import messages
from repro.cli.parser import Parser


def main(argv: list[str]) -> int:
    Parser("helpers").parse_args(argv)
    package = Path(repro.__file__).resolve().parent
    installed = package / "shell_helpers"
    messages.say(str(installed if installed.is_dir() else package.parent / "legacy_sh/shared"))
    return 0

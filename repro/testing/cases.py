"""The golden tests that a project's settings ask for: one for each script of its globs, and for each named launch."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from repro.errors import ReproError
from repro.settings import NamedLaunch, Settings, TestOptions

# The goldens of named launches lie in this folder of the others'.
LAUNCHES = "launches"
_SOURCING = re.compile(r"""(?m)^[^#\n]*?(?:^|[;&|{(]|\bthen|\bdo|\belse)[ \t]*(?:source|\.)[ \t]+((?:\$\(.*\)|\S)+)""")
_READ_BYTES = 1 << 20


class Case(NamedTuple):
    name: str
    words: tuple[str, ...]
    # The file under which pytest lists it: its script, or pyproject.toml for a command.
    path: Path
    golden: Path
    env: Mapping[str, str] = {}
    cwd: str = "."
    marks: tuple[str, ...] = ()
    is_named: bool = False
    test: TestOptions | None = None


def cases_of(settings: Settings) -> list[Case]:
    named = [of_a_launch(launch, settings) for launch in settings.launch]
    matched, included = _matches(settings)
    taken = {case.path for case in named}
    plain = [of_a_script(path, settings) for path in sorted(included - taken)]
    sourced = sourced_among(matched | taken, settings.root)
    # A golden that someone has written is still held.
    return [*(case for case in plain if case.path not in sourced or case.golden.exists()), *named]


def of_a_script(path: Path, settings: Settings) -> Case:
    name = str(path.relative_to(settings.root))
    return Case(name, (name,), path, settings.root / settings.goldens / f"{name}.json")


def of_a_launch(launch: NamedLaunch, settings: Settings) -> Case:
    places = (Path(os.path.normpath(settings.root / launch.cwd / word)) for word in launch.command)
    scripts = (path for path in places if path.is_relative_to(settings.root) and os.path.isfile(path))
    # pytest would import a trainer that it is given by name.
    path = next((one for one in scripts if one.suffix in ("", ".sh", ".bash", ".slurm", ".sbatch")), None)
    golden = settings.root / settings.goldens / LAUNCHES / f"{launch.name}.json"
    path = path or settings.root / "pyproject.toml"
    return Case(
        launch.name, launch.command, path, golden, launch.env, launch.cwd, launch.marks, is_named=True, test=launch.test
    )


def _matches(settings: Settings) -> tuple[set[Path], set[Path]]:
    """Return all the files that a glob names, and those that no later `!` takes out again."""
    matched: set[Path] = set()
    included: set[Path] = set()
    for pattern in settings.scripts:
        try:
            found = set(settings.root.glob(pattern.removeprefix("!").removeprefix("./").rstrip("/")))
        except (ValueError, NotImplementedError) as error:
            raise ReproError(f"[tool.repro] scripts: {pattern!r} is not a glob below the project: {error}") from None
        if pattern.startswith("!"):
            folders = tuple(f"{path}/" for path in found if path.is_dir())
            included = {path for path in included - found if not str(path).startswith(folders)}
        elif files := {path for path in found if path.is_file()}:
            matched |= files
            included |= files
        else:
            raise ReproError(f"[tool.repro] scripts: {pattern!r} matches no file under {settings.root}")
    return matched, included


def sourced_among(scripts: Collection[Path], root: Path) -> set[Path]:
    """Return those that another of them reads with `source`."""
    by_real_path: dict[str, list[Path]] = {}
    for script in scripts:
        by_real_path.setdefault(os.path.realpath(script), []).append(script)
    found = ((script, real) for script in scripts for real in _sourced_by(script, root))
    return {path for script, real in found for path in by_real_path.get(real, ()) if path != script}


def _sourced_by(script: Path, root: Path) -> Iterator[str]:
    text = ""
    with suppress(OSError), script.open("rb") as file:
        text = os.fsdecode(file.read(_READ_BYTES))
    folders = [root, *(folder for folder in script.parents if folder.is_relative_to(root))]
    for word in _SOURCING.findall(text):
        # What follows the last variable or substitution, as in "$(dirname "$0")/env.sh".
        name = re.sub(r"""^.*(\$\w+|[)}`])|["';]""", "", word.rstrip(";)")).lstrip("/")
        places = (folder / name for folder in (folders[1:] if "$" in word else folders))
        if place := next(filter(os.path.isfile, places), None):
            yield os.path.realpath(place)

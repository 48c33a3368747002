"""A run's packages as pinned requirements, and an environment built from them."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from repro import messages
from repro.compat.paths import is_under
from repro.errors import ReproError
from repro.masking.secrets import MASK
from repro.record.model import Record
from repro.record.snapshot import Snapshot
from repro.replay.restoring import OUTSIDE

REQUIREMENTS, ENVIRONMENT = "repro-requirements.txt", ".venv"
_NOT_INSTALLED = {"pip": "comes with the environment", "repro-launch": "is not needed inside it"}
_INDEX_ADVICE = "a version such as 2.13.0+cpu needs its maker's index in PIP_EXTRA_INDEX_URL or UV_EXTRA_INDEX_URL"


def requirement_lines(record: Record, snapshot: Snapshot) -> Iterator[str]:
    """What cannot be installed from here is a comment."""
    packages, installs = record.provenance["packages"], record.provenance["installs"]
    for name in sorted({*packages, *installs}):
        version, origin = str(packages.get(name, "")), installs.get(name) or {}
        url = str(origin.get("url", ""))
        if not re.fullmatch(r"\w[\w-]* [\w.+!]* [^\s]*", f"{name} {version} {url}"):
            continue
        if name in _NOT_INSTALLED:
            yield f"# {name} {version} {_NOT_INSTALLED[name]}"
        elif "editable" in origin:
            yield _editable(name, version, str(origin["editable"]), snapshot)
        elif url.startswith("file:") and not os.path.exists(url.removeprefix("file://")):
            yield f"{name}=={version}"
        elif "+file:" in url:
            # An older pip takes no name before a URL without a host.
            yield url
        else:
            yield f"{name} @ {url.replace(f'{MASK}@', '').replace(f':{MASK}', '')}" if url else f"{name}=={version}"


def _editable(name: str, version: str, folder: str, snapshot: Snapshot) -> str:
    if is_under(folder, snapshot.root):
        return f"-e {shlex.quote(os.path.join('.', os.path.relpath(folder, snapshot.root)))}".replace("\n", " ")
    if any(is_under(path, folder) for path in snapshot.files):
        return f"-e {shlex.quote(f'./{OUTSIDE}{folder}')}".replace("\n", " ")
    return f"# {name} {version} was an editable install that the trainer was not seen to import"


def restored_programs(folder: Path) -> Path | None:
    """Of an environment that `repro restore --venv` has built there, or in a folder above."""
    trees = (one for one in (folder, *folder.parents) if (one / REQUIREMENTS).is_file())
    return next((one / ENVIRONMENT / "bin" for one in trees if (one / ENVIRONMENT / "bin/python").exists()), None)


def build_environment(tree: Path, version: str, environ: Mapping[str, str]) -> list[str]:
    """Gives the requirements that could not be installed."""
    python = _python_for(version, environ)
    uv, own = shutil.which("uv", path=environ.get("PATH")), str(tree / ENVIRONMENT / "bin/python")
    create = [uv, "venv", "--python", python] if uv else [python, "-m", "venv"]
    install = [uv, "pip", "install", "--python", own] if uv else [own, "-m", "pip", "install", "--no-compile"]
    # pip would take what it finds there as installed.
    variables = {name: value for name, value in environ.items() if name not in ("PYTHONPATH", "PYTHONHOME")}

    def succeeds(*argv: str) -> bool:
        return not subprocess.run(argv, cwd=tree, env=variables, stdin=subprocess.DEVNULL, stdout=sys.stderr).returncode

    messages.note(f"repro: building {tree / ENVIRONMENT} with {'uv' if uv else 'pip'}")
    if not succeeds(*create, ENVIRONMENT):
        raise ReproError(f"cannot make an environment with {python}; the files are restored in {tree}")
    if succeeds(*install, "--quiet", "--no-deps", "-r", REQUIREMENTS):
        return []
    lines = [line for line in (tree / REQUIREMENTS).read_text().splitlines() if not line.startswith("#")]
    words = {line: shlex.split(line) if line.startswith("-e ") else [line] for line in lines}
    return [line for line in lines if not succeeds(*install, "--quiet", "--no-deps", *words[line])]


def _python_for(version: str, environ: Mapping[str, str]) -> str:
    wanted = ".".join(version.split(".")[:2])
    if wanted == "{}.{}".format(*sys.version_info[:2]) or not re.fullmatch(r"[0-9]+\.[0-9]+", wanted):
        return sys.executable
    if found := shutil.which(f"python{wanted}", path=environ.get("PATH")):
        return found
    if shutil.which("uv", path=environ.get("PATH")):
        return wanted
    messages.warn(f"the run had Python {wanted}, which is not on PATH; using {sys.executable}")
    return sys.executable


def missing_advice(missing: list[str]) -> str:
    advice = f"; {_INDEX_ADVICE}" * any("+" in line.partition("==")[2] for line in missing)
    return f"could not install {messages.some(missing, 10)}; the rest is in place{advice}"

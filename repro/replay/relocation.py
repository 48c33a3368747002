"""Moving a record's launches to another folder, and to the Python and the home folder of whoever starts them there."""

from __future__ import annotations

import os
import re
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from repro.compat.paths import is_under
from repro.compat.programs import find_program
from repro.launch.configs.document import TOO_LARGE
from repro.masking.secrets import MASK
from repro.plan import ConfigFile, EnvChange, Launch
from repro.plan.masking import rewrite_texts
from repro.record.model import Record
from repro.record.snapshot import Snapshot
from repro.replay.restoring import place_of

_OF_THE_ACCOUNT = r"PATH|HOME|USER|LOGNAME|SHELL|VIRTUAL_ENV\w*|CONDA_\w+|PYTHONHOME|LD_LIBRARY_PATH|CUDA_HOME"


def _split(word: str) -> tuple[str, str]:
    """Any `--flag=` or `key=`, and the value after it."""
    start = re.match(r"[-+~\w.]+=", word)
    return (start[0], word[start.end() :]) if start else ("", word)


def root_of(record: Record) -> str:
    snapshot = Snapshot.of(record)
    return snapshot.root if snapshot else str(record.provenance["code"].get("root") or record.plan.workdir)


def inside_of(record: Record) -> str:
    """The run's directory, from its project's root."""
    root, workdir = root_of(record), record.plan.workdir
    found = next((one for one in (workdir, os.path.realpath(workdir)) if is_under(one, root)), root)
    return os.path.relpath(found, root)


def root_above(record: Record, workdir: Path) -> Path | None:
    """In a copy of the project that has the run's directory at the same depth."""
    parts = Path(inside_of(record)).parts
    return (
        workdir.joinpath(*[".."] * len(parts)).resolve()
        if workdir.parts[len(workdir.parts) - len(parts) :] == parts
        else None
    )


class Relocation:
    def __init__(self, record: Record, present: Mapping[str, str], workdir: Path, tree: Path | None = None) -> None:
        """`workdir` stands for the run's own directory. With a `tree`, the code is the snapshot in that."""
        self._record, self._present, self._tree = record, present, tree
        old_home, home = record.environment.get("HOME"), present.get("HOME")
        has_other_home = bool(old_home and home and old_home.strip("/") and old_home != home)
        self.is_elsewhere = has_other_home or os.path.realpath(record.plan.workdir) != str(workdir.resolve())
        self.workdir = Path(os.path.normpath(tree / inside_of(record))) if tree else workdir
        self._root = tree or root_above(record, workdir)
        self._moves = {str(old_home): str(home)} if has_other_home else {}
        self._moves |= {root_of(record): str(self._root)} if self._root else {}
        self._moves |= {record.plan.workdir: str(self.workdir)}
        snapshot = Snapshot.of(record) if tree else None
        self._outside = [name for name in (snapshot.files if snapshot else ()) if name.startswith("/")]
        # The `bin` folder of an environment that is to be used in place of the run's own.
        self.programs: Path | None = None

    def text(self, text: str) -> str:
        olds = "|".join(map(re.escape, sorted(filter(lambda old: old.strip("/"), self._moves), key=len, reverse=True)))
        return re.sub(rf"(?<![\w./-])({olds})(?![\w.-])", lambda match: self._moves[match[1]], text) if olds else text

    def environ(self, recorded: Mapping[str, str]) -> dict[str, str]:
        moved = {name: self._variable(name, value) for name, value in recorded.items()}
        if not self.is_elsewhere:
            return moved
        kept = {name: value for name, value in moved.items() if not re.fullmatch(_OF_THE_ACCOUNT, name)}
        return kept | {name: value for name, value in self._present.items() if re.fullmatch(_OF_THE_ACCOUNT, name)}

    def _variable(self, name: str, value: str) -> str:
        return ":".join(map(self._folder, value.split(":"))) if name == "PYTHONPATH" else self.text(value)

    def _folder(self, folder: str) -> str:
        """One that code was imported from."""
        is_stored = folder.startswith("/") and any(is_under(name, folder) for name in self._outside)
        return str(place_of(folder, self._tree)) if self._tree and is_stored else self.text(folder)

    def launch(self, launch: Launch) -> Launch:
        argv = tuple(self._word(word, launch.cwd) for word in launch.argv)
        changes = [replace(change, value=self._variable(change.name, change.value)) for change in launch.env]
        if self.is_elsewhere or self.programs:
            changes = [own for change in changes for own in self._of_the_project(change)]
        changes += [EnvChange("prepend", "PATH", str(self.programs))] if self.programs else []
        changes += (
            EnvChange("prepend", "PYTHONPATH", folder)
            for folder in (*self._import_folders(), *self._editable_folders())
        )
        return replace(rewrite_texts(launch, self.text), argv=argv, env=tuple(changes))

    def _of_the_project(self, change: EnvChange) -> Iterator[EnvChange]:
        """A script may have activated an environment of its author's."""
        if not re.fullmatch(_OF_THE_ACCOUNT, change.name):
            yield change
            return
        own = [folder for folder in change.value.split(":") if self._root and is_under(folder, str(self._root))]
        if own and change.name.endswith("PATH"):
            yield EnvChange("prepend", change.name, ":".join(own))

    def _import_folders(self) -> list[str]:
        """The trainer may have put a folder beside the project on its path, or the folder above that."""
        modules = [name for name in self._outside if name.endswith(".py")]
        folders: dict[str, None] = {}
        for folder in map(os.path.dirname, modules):
            while f"{folder}/__init__.py" in self._outside:
                folder = os.path.dirname(folder)
            folders |= dict.fromkeys((os.path.dirname(folder), folder))
        shadowing = {str(Path(name).parent) for name in modules if Path(name).stem in sys.stdlib_module_names}
        return [str(place_of(one, self._tree)) for one in folders if self._tree and one not in shadowing]

    def _editable_folders(self) -> list[str]:
        """An editable install leads to the project as it is now."""
        installs = [one for one in self._record.provenance["installs"].values() if one.get("editable")]
        folders = (str(path) for one in installs for path in one.get("paths") or [one["editable"]])
        moved = (new for folder in folders if (new := self._folder(folder)) != folder)
        return [folder for folder in dict.fromkeys(moved) if self._root and is_under(folder, str(self._root))]

    def _word(self, word: str, cwd: str) -> str:
        python = str(self._record.provenance["python"].get("executable") or "")
        if python and os.path.dirname(word) == os.path.dirname(python) and (self.programs or self._is_gone(word)):
            return self._program(os.path.basename(word))
        start, value = _split(word)
        if self._tree and (path := os.path.normpath(os.path.join(cwd, value))) in self._outside:
            return start + str(place_of(path, self._tree))
        return self.text(word)

    def _is_gone(self, program: str) -> bool:
        return self.is_elsewhere and not os.path.exists(self.text(program))

    def _program(self, name: str) -> str:
        if self.programs:
            return str(self.programs / name)
        is_there = find_program(name, self._present, self.workdir)
        return name if is_there or not name.startswith("python") else "python3"


def _is_whole(config: ConfigFile) -> bool:
    return bool(config.text) and MASK not in config.text and not config.text.startswith(TOO_LARGE)


def with_generated_configs(recorded: Sequence[Launch], launches: Sequence[Launch], folder: Path) -> Iterator[Launch]:
    """A config that a script wrote is gone, or holds another launch's values. Its recorded text goes into `folder`."""
    versions = Counter(
        path for path, _ in {(one.path, one.text) for launch in recorded for one in launch.configs or ()}
    )
    for number, (was, launch) in enumerate(zip(recorded, launches, strict=True), 1):
        words = list(launch.argv)
        for config in (one for one in was.configs or () if _is_whole(one)):
            for index, word in enumerate(was.argv):
                start, value = _split(word)
                is_named = os.path.normpath(os.path.join(was.cwd, value)) == config.path
                now = os.path.join(launch.cwd, words[index].removeprefix(start))
                if is_named and (versions[config.path] > 1 or not os.path.exists(now)):
                    copy = folder / f"launch{number}" / os.path.basename(config.path)
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    copy.write_bytes(os.fsencode(config.text))
                    words[index] = f"{start}{copy}"
        yield replace(launch, argv=tuple(words))

"""Taking the snapshot of a run's source and configs. It only reads the project."""

from __future__ import annotations

import json
import os
import stat
from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import islice
from typing import Any

from repro.compat.paths import is_under
from repro.plan.secret_names import is_private_file
from repro.plan.secrets import config_secrets, known_spans, mask_source, mask_text
from repro.record.git import GitFailed, git
from repro.record.objects import Objects, digest_of
from repro.record.project_files import CODE, CONFIGS, is_source, project_files
from repro.record.snapshot import Entry

LARGEST_FILE_BYTES, MOST_BYTES, MOST_FILES = 2 << 20, 200 << 20, 50_000
MOST_COMMITS, _MOST_NAMED = 200, 100


def _masked(content: bytes, path: str, secrets: Collection[str]) -> bytes:
    text = os.fsdecode(content)
    # A config's secret may stand in it a second time, under another name.
    known = [*secrets, *(() if path.endswith(CODE) else config_secrets(text))]
    return os.fsencode(mask_source(text, path, known))


class SnapshotTaker:
    def __init__(self, root: str, objects: Objects, secrets: Collection[str]) -> None:
        """`secrets` grows as the run goes on."""
        self.root, self._objects, self._secrets = root, objects, secrets
        # Further values to mask.
        self.guessed: set[str] = set()
        self.files: dict[str, Entry] = {}
        self._left_out: dict[str, str] = {}
        self._inexact: dict[str, str] = {}
        self._commits: list[list[str]] = []
        self._bytes = 0

    def add_project(self, folder: str, began: float, written: Collection[str], data: Collection[str]) -> None:
        """`written` are the places of the run's output, and `data` those of its data and weights."""
        # A home folder, or a root that only holds projects, is not one itself.
        if folder in ("/", "/tmp", os.path.expanduser("~")) and not os.path.lexists(f"{folder}/.git"):
            self._left_out[folder] = "is not a project's own folder, so only the files that the run used are stored"
            return
        paths = (path for path in project_files(folder, written) if is_source(path) or not is_under(path, *data))
        dated = {}
        for path in islice(paths, 2 * MOST_FILES):
            with suppress(OSError):
                dated[path] = os.lstat(path).st_mtime
        # The newest are the likeliest to be edited again while this goes on. A newer one is the run's own.
        for path in sorted(dated, key=lambda path: (not is_source(path), -dated[path])):
            if dated[path] <= began or path.endswith(CODE):
                self.add(path, began)
        if folder == self.root:
            self._note_commits()

    def _note_commits(self) -> None:
        with suppress(GitFailed):
            lines = git(self.root, "log", f"-{MOST_COMMITS}", "--no-show-signature", "--format=%H %s").splitlines()
            self._commits = [mask_text(line[:240], tuple(self._secrets)).split(" ", 1) for line in lines]

    def add_all(self, paths: Iterable[str], began: float) -> None:
        """Those that the run is known to use, wherever they are. A link is followed."""
        for path in paths:
            self.add(os.path.realpath(path), began)
            if is_under(path, self.root) and os.path.islink(path):
                self.add(path, began)

    def add(self, path: str, began: float) -> None:
        name = path.removeprefix(f"{self.root.rstrip('/')}/") if is_under(path, self.root) else path
        if name in self.files or name in self._left_out:
            return
        try:
            if why := self._stored(name, path, began):
                self._left_out[name] = why
        except FileNotFoundError:
            pass
        except (PermissionError, NotADirectoryError) as error:
            if error.filename != path:
                raise
            self._left_out[name] = f"could not be read: {error.strerror}"

    def _stored(self, name: str, path: str, began: float) -> str | None:
        """Else why it was not."""
        status = os.lstat(path)
        if stat.S_ISLNK(status.st_mode):
            self.files[name] = Entry(self._objects.add(os.fsencode(os.readlink(path))), "link")
            return None
        if not stat.S_ISREG(status.st_mode):
            return None
        if is_private_file(path):
            return "may hold credentials"
        if status.st_size > LARGEST_FILE_BYTES:
            return f"is over {LARGEST_FILE_BYTES >> 20} MiB"
        if len(self.files) >= MOST_FILES or self._bytes + status.st_size > MOST_BYTES:
            return f"is past the limit of {MOST_FILES:,} files and {MOST_BYTES >> 20} MiB"
        with open(path, "rb") as file:
            content = file.read(LARGEST_FILE_BYTES)
        if b"\0" in content:
            return "is binary"
        self._bytes += len(content)
        self.files[name] = Entry(self._without_secrets(name, content), "program" if status.st_mode & 0o100 else "file")
        if status.st_mtime > began and path.endswith((*CODE, *CONFIGS)):
            self._inexact.setdefault(name, "was changed after the launch, before it could be stored")
        return None

    def _without_secrets(self, name: str, content: bytes) -> str:
        """A content that is stored already has been searched for secrets before."""
        digest, secrets = digest_of(content), (*self._secrets, *self.guessed)
        if self._objects.has(digest) and not (secrets and any(known_spans(os.fsdecode(content), secrets))):
            return digest
        if (shown := _masked(content, name, secrets)) != content:
            self._inexact[name] = "has *** in place of a secret"
        return self._objects.add(shown)

    def document(self) -> dict[str, Any]:
        tree = json.dumps(dict(sorted(self.files.items())), separators=(",", ":"))
        return {
            "root": self.root,
            "owner": os.getuid(),
            "tree": self._objects.add(tree.encode()),
            "commits": self._objects.add(json.dumps([[*one, ""][:2] for one in self._commits]).encode()),
            "files": len(self.files),
            "bytes": self._bytes,
            "left_out": dict(islice(self._left_out.items(), _MOST_NAMED)),
            "left_out_count": len(self._left_out),
            "inexact": self._inexact,
        }

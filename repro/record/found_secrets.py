"""The secrets that a run finds for itself: in private files, in the source, and in what the trainer's parser holds."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice

from repro.plan.secret_names import is_private_file
from repro.plan.secrets import private_file_secrets
from repro.plan.value_shapes import is_mask, is_random_word, is_short_number
from repro.record.project_files import entries

_MOST_SEARCHED_ENTRIES, _LARGEST_PRIVATE_BYTES, _MOST_OF_A_FILE = 5000, 1 << 16, 100
# Each one costs a pass over the log. A test suite may have thousands.
_MOST_IN_THE_SOURCE = 200


class FoundSecrets:
    def __init__(self) -> None:
        self._values: set[str] = set()
        self._in_the_source: set[str] = set()
        self._private: set[str] = set()

    @property
    def values(self) -> set[str]:
        return self._values | self._in_the_source

    @property
    def unmistakable(self) -> set[str]:
        """Those that are masked in code and commands too. A password such as `postgres` is also an ordinary word."""
        return set(filter(_is_unmistakable, self.values))

    def add(self, values: Iterable[str]) -> None:
        self._values.update([value for value in values if value and not is_mask(value)])

    def add_from_source(self, values: Iterable[str]) -> None:
        room = _MOST_IN_THE_SOURCE - len(self._in_the_source)
        # A text that is only named like a secret may stand all over the project.
        likely = (value for value in values if re.search(r"[0-9]", value) or is_random_word(value))
        self._in_the_source.update(sorted(filter(_is_unmistakable, likely))[:room])

    def is_private(self, path: str) -> bool:
        return path in self._private or is_private_file(path)

    def read(self, path: str, named_by: str = "") -> None:
        """Learn a file's secrets, if its name or the flag that names it shows it to be private."""
        if path in self._private or not is_private_file(path, named_by) or not os.path.isfile(path):
            return
        self._private.update((path, os.path.realpath(path)))
        with suppress(OSError), open(path, "rb") as file:
            secrets = private_file_secrets(os.fsdecode(file.read(_LARGEST_PRIVATE_BYTES)), path)
            self.add(sorted(secrets)[:_MOST_OF_A_FILE])

    def search(self, root: str) -> None:
        """Read the private files that are nearest to a project's root, whether or not git ignores them."""
        for entry in islice(entries(root, ()), _MOST_SEARCHED_ENTRIES):
            self.read(entry.path)


def _is_unmistakable(value: str) -> bool:
    is_a_name = re.fullmatch(r"[A-Za-z][a-z]{0,15}([ _.-][a-z]{1,15}){0,2}|[A-Z]{1,16}(_[A-Z]{1,15}){0,2}", value)
    return len(value) > 5 and not is_a_name and not is_short_number(value) and not re.search(r"[\r\n]", value)

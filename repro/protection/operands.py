"""For each program that is held back, its command line with the paths that it changes put in the mirror."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import NamedTuple

from repro.errors import ReproError
from repro.protection.mirror import Mirror


class _Use(NamedTuple):
    # What it changes: each "entry", the "content" of each, or a "destination" that comes last.
    changes: str
    # Its options that take the next word.
    valued: str = ""
    # Operands before the first path, such as a mode.
    skipped: int = 0


_TARGET = ("-t", "--target-directory")
_USES = {
    **dict.fromkeys(("rm", "unlink"), _Use("entry")),
    "mkdir": _Use("entry", "-m --mode"),
    **dict.fromkeys(("rmdir", "tee"), _Use("content")),
    "touch": _Use("content", "-d -r -t --date --reference"),
    "truncate": _Use("content", "-s -r --size --reference"),
    "shred": _Use("content", "-n -s --iterations --size"),
    **dict.fromkeys(("chmod", "chown", "chgrp"), _Use("content", skipped=1)),
    **dict.fromkeys(("mv", "cp", "ln"), _Use("destination", "-S --suffix")),
    "install": _Use("destination", "-m -o -g -S --mode --owner --group --suffix"),
    "rsync": _Use("destination", "-e -f --exclude --include --filter"),
    "sed": _Use("content", "-e -f -l --expression --file"),
}
HELD = (*_USES, "dd", "find", "git")
_GIT_CHANGES = (
    *("add", "am", "apply", "checkout", "cherry-pick", "clean", "commit", "merge", "mv", "pull", "rebase", "reset"),
    *("restore", "revert", "rm", "stash", "switch"),
)


def held_back(argv: list[str], mirror: Mirror) -> list[str]:
    name, words = os.path.basename(argv[0]), argv[1:]
    if name == "git":
        _require_reading_git(words)
    elif name == "dd":
        words = [f"of={mirror.file(word[3:])}" if word.startswith("of=") else word for word in words]
    elif name == "find":
        words = _of_find(words, mirror)
    elif name == "sed":
        words = _of_sed(words, mirror)
    elif _USES[name].changes == "destination":
        words = _of_a_copy(name, words, mirror)
    else:
        use = _USES[name]
        # In `chmod -w file`, the mode looks like an option.
        operands = _operands(words, use)
        operands = operands[use.skipped :] if len(operands) > use.skipped else operands
        words = _placed(words, operands, mirror.entry if use.changes == "entry" else mirror.file)
    return [argv[0], *words]


def _operands(words: list[str], use: _Use) -> list[int]:
    found: list[int] = []
    valued = use.valued.split()
    for index, word in enumerate(words):
        if word == "--":
            return [*found, *range(index + 1, len(words))]
        if not word.startswith("-") and not (index and words[index - 1] in valued):
            found.append(index)
    return found


def _placed(words: list[str], indexes: list[int], place_of: Callable[[str], str]) -> list[str]:
    chosen = set(indexes)
    return [placed(word, place_of) if index in chosen else word for index, word in enumerate(words)]


def placed(path: str, place_of: Callable[[str], str]) -> str:
    """As it was typed, where that leads to the same place. A descriptor's path means another file to each process."""
    if not path or (path.startswith(("/dev/", "/proc/")) and not path.startswith("/dev/shm/")):
        return path
    place = place_of(path)
    return path if os.path.abspath(path) == place and ".." not in path else place


def _of_a_copy(name: str, words: list[str], mirror: Mirror) -> list[str]:
    words = [part for word in words for part in (word.split("=", 1) if word.startswith(_TARGET[1]) else [word])]
    operands = _operands(words, _USES[name])
    named = [index for index in operands if index and words[index - 1] in _TARGET and name != "rsync"]
    if name == "install" and "-d" in words:
        return _placed(words, operands, mirror.file)
    if len(operands) < 2:
        return words
    last = (named or operands)[-1]
    if name == "rsync" and (":" in words[last].partition("/")[0] or "--remove-source-files" in words):
        raise ReproError("this rsync would change files that repro cannot protect; pass --in-place to run it", 2)
    sources = [index for index in operands if index != last]
    letters = {letter for word in words if _is_short(word) for letter in word}
    # A hard link to a real file would be that file.
    is_hard = {"ln": "s" not in letters and "--symbolic" not in words, "cp": "l" in letters or "--link" in words}.get(
        name
    )
    words = _placed(words, sources, mirror.file if is_hard else mirror.entry if name == "mv" else mirror.current)
    is_entry = name == "ln" and bool({"n", "T"} & letters)
    place = mirror.entry(words[last]) if is_entry else mirror.file(words[last], keeps_content=False)
    for index in sources if os.path.isdir(place) and name in ("cp", "rsync") else ():
        _clear_the_way(words[index], place, mirror)
        _clear_the_way(words[index], os.path.join(place, os.path.basename(words[index].rstrip("/"))), mirror)
    return _placed(words, [last], lambda _: place)


def _clear_the_way(source: str, place: str, mirror: Mirror) -> None:
    """A copy into a folder would write through the links in it."""
    if not os.path.lexists(place):
        return
    if not os.path.isdir(source):
        if not os.path.isdir(place):
            mirror.file(place, keeps_content=False)
        return
    place = mirror.folder(place)
    for name in os.listdir(source):
        _clear_the_way(os.path.join(source, name), os.path.join(place, name), mirror)


def _of_sed(words: list[str], mirror: Mirror) -> list[str]:
    is_in_place = any(word.startswith("--in-place") or (_is_short(word) and "i" in word) for word in words)
    files = [index for index in _operands(words, _USES["sed"]) if os.path.isfile(mirror.current(words[index]))]
    return _placed(words, files, mirror.file if is_in_place else mirror.current)


def _is_short(word: str) -> bool:
    return word.startswith("-") and not word.startswith("--")


def _of_find(words: list[str], mirror: Mirror) -> list[str]:
    start = next((index for index, word in enumerate(words) if word not in ("-H", "-L", "-P")), len(words))
    end = next((index for index in range(start, len(words)) if words[index].startswith(("-", "(", "!"))), len(words))
    deletes = "-delete" in words
    folders = [placed(word, mirror.file) if deletes else word for word in words[start:end]]
    tests: list[str] = []
    for word, following in zip(words[end:], [*words[end + 1 :], ""], strict=False):
        # A link of the mirror stands for a file.
        tests.append("-xtype" if (word, following) == ("-type", "f") else word)
        if word in ("-exec", "-execdir"):
            tests += ["bash", "-c", '"$@"', "bash"]
    return [*(["-P"] if deletes else words[:start] or ["-H"]), *folders, *tests]


def _require_reading_git(words: list[str]) -> None:
    operands = _operands(words, _Use("", "-C -c --git-dir --work-tree"))
    if operands and words[operands[0]] in _GIT_CHANGES:
        raise ReproError(f"`git {words[operands[0]]}` would change the checkout; pass --in-place to run it", 2)

"""The program that hold_back.sh calls: `hold_back.py SETTINGS PROGRAM ARGUMENTS`, or with a question for PROGRAM."""

from __future__ import annotations

import marshal
import os
import signal
import sys

if __name__ == "__main__":
    # The script's environment may not know where repro is.
    sys.path[0] = os.path.abspath(f"{__file__}/../../..")

from repro import messages
from repro.errors import ReproError
from repro.protection.mirror import Mirror
from repro.protection.operands import held_back, placed

# In the folder of the settings. The run ends once it is there.
REFUSAL = "refusal"


def _rewritten(text: bytes, name: str, is_strict: bool) -> bytes:
    from repro.protection.redirections import rewritten

    return rewritten(text, name, is_strict)


def _script(path: str, mirror: Mirror, is_strict: bool) -> str:
    """The path of its rewritten form."""
    current = mirror.current(path)
    with open(current, "rb") as file:
        text = file.read()
    if (new := _rewritten(text, path, is_strict)) == text:
        return current
    place = mirror.file(path)
    if not place.startswith(mirror.root):
        # In a folder that takes writes, the script itself must stay as it is.
        place = f"{place}.repro"
    status, draft = os.stat(current), f"{place}.{os.getpid()}"
    with open(draft, "wb") as file:
        file.write(new)
    os.chmod(draft, status.st_mode)
    # By its date it counts as an unchanged copy.
    os.utime(draft, ns=(status.st_atime_ns, status.st_mtime_ns))
    os.replace(draft, place)
    return placed(path, lambda _: place)


def _answer(question: str, path: str, mirror: Mirror, is_strict: bool) -> bytes:
    if question == "--text":
        return _rewritten(sys.stdin.buffer.read(), "shell text", is_strict)
    if question == "--script":
        return os.fsencode(_script(path, mirror, is_strict))
    if question == "--folder":
        return os.fsencode(mirror.folder(path, fills=True))
    return os.fsencode(placed(path, lambda path: mirror.file(path, keeps_content=question == "--appended")))


def main(settings: str, first: str, *rest: str) -> int:
    with open(settings, "rb") as file:
        root, writable, is_strict = marshal.load(file)
    mirror = Mirror(root, writable)
    try:
        if first.startswith("--"):
            sys.stdout.buffer.write(_answer(first, " ".join(rest), mirror, is_strict))
            return 0
        argv = held_back([first, *rest], mirror)
        # Python ignores it, and a program expects otherwise.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        os.execvp(argv[0], argv)
    except ReproError as error:
        with open(os.path.join(os.path.dirname(settings), REFUSAL), "w", errors="surrogateescape") as refusal:
            refusal.write(str(error))
        return error.status
    except OSError as error:
        messages.note(f"{first.lstrip('-')}: {error.filename or first}: {error.strerror}")
        return 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

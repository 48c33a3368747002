"""`upload_call.py LIST PROGRAM ARGUMENTS`, in a test run: a call that would change the Hub or a bucket is only listed.

It runs under `python -I -S`, so it imports nothing from repro.
"""

import os
import re
import signal
import sys

_OF_THE_HUB = ("hf", "huggingface-cli", "modelscope")
_COPYING, _CHANGING = ("cp", "sync", "rsync", "put"), ("mv", "rm", "del", "mb", "rb", "pipe")
_REMOTE = r"(s3|gs|oss|obs|hf)://"
# Any other long option is followed by its value.
_SWITCH = r"-\w+|--(\S+=.*|no-.*|recursive|quiet|dryrun|debug|delete|only-show-errors|follow-symlinks|exact-timestamps)"


def is_upload(program: str, arguments: list[str]) -> bool:
    words = _operands(arguments)
    if program in _OF_THE_HUB and words and words[0] != "cache":
        changes = any(word.startswith(("upload", "create", "delete", "move")) for word in words[:3])
        if changes and words[0] not in ("download", "delete-cache"):
            return True
    if program == "aws" and words[:1] == ["s3api"]:
        return not any(word.startswith(("get-", "list-", "head-", "select-", "wait")) for word in words[1:2])
    verb = next((word for word in words[:3] if word in (*_COPYING, *_CHANGING)), None)
    return bool(verb) and any(re.match(_REMOTE, word) for word in (words[-1:] if verb in _COPYING else words))


def _operands(arguments: list[str]) -> list[str]:
    words, is_a_value = [], False
    for word in arguments:
        is_an_option = word.startswith("-") and word != "-"
        if not is_an_option and (not is_a_value or re.match(_REMOTE, word)):
            words.append(word)
        is_a_value = is_an_option and not re.fullmatch(_SWITCH, word)
    return words


def main(list_path: str, program: str, *arguments: str) -> None:
    name = os.path.basename(program)
    if is_upload(name, list(arguments)):
        with open(list_path, "ab") as file:
            file.write(os.fsencode(" ".join([name, *_operands(list(arguments))]) + "\n"))
        return
    # Python ignores it, and a program expects otherwise.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        os.execvp(program, [program, *arguments])
    except OSError as error:
        print(f"{program}: {error.strerror}", file=sys.stderr)
        sys.exit(127)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Comparing our launch with what an original script launches, apart from tidied paths."""

import os


def tidied(argv, env, workdir, given):
    def tidy(text):
        text = text.replace("<WORKDIR>", str(workdir))
        return os.path.normpath(text.rstrip(":")) if text.startswith(f"{workdir}/") else text

    # The recordings leave PATH out, and LD_PRELOAD waits for its file.
    changed = {name: tidy(value) for name, value in env.items() if value is not None and value != given.get(name)}
    return [tidy(word) for word in argv], {k: v for k, v in changed.items() if k not in ("PATH", "LD_PRELOAD")}

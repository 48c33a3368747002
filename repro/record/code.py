"""The state of a git checkout."""

from __future__ import annotations

import hashlib
import os
import re
import subprocess
from typing import Any

from repro.plan.secrets import config_secrets, mask_text
from repro.record.fingerprints import fingerprint

DIFF_LIMIT_BYTES = 4 << 20
MOST_CHANGED_FILES = 1000
_GIT_SECONDS = 20
_SOURCE_FILES = ("*.py", "*.sh", "*.yaml", "*.yml", "*.toml", "*.cu", "*.cpp")


def _git(folder: str, *arguments: str, limit: int = DIFF_LIMIT_BYTES) -> str | None:
    # Without optional locks, the nodes of a job do not get in each other's way.
    argv = ["timeout", str(_GIT_SECONDS), "git", "--no-optional-locks", "-C", folder, *arguments]
    try:
        with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as git:
            output = git.stdout.read(limit) if git.stdout else b""
    except OSError:
        return None
    return os.fsdecode(output) if git.returncode == 0 or len(output) == limit else None


def code_state(folder: str) -> tuple[dict[str, Any], str]:
    """The commit with a digest of each changed file, and the uncommitted diff. Nothing outside a checkout."""
    if not (found := _git(folder, "rev-parse", "--show-toplevel", "HEAD", "--abbrev-ref", "HEAD")):
        return {}, ""
    root, commit, branch = found.rstrip("\n").rsplit("\n", 2)
    names = (_git(root, "diff", "HEAD", "--name-only", "--no-renames", "-z") or "").split("\0")[:-1]
    untracked = (_git(root, "ls-files", "--others", "--exclude-standard", "-z", "--", *_SOURCE_FILES) or "").split(
        "\0"
    )[:-1]
    changed = {
        name: fingerprint(os.path.join(root, name), None).get("digest", "deleted")[:16]
        for name in [*names, *untracked][:MOST_CHANGED_FILES]
    }
    diff = _git(root, "diff", "HEAD", "--no-color", "--no-ext-diff", "--no-textconv") or "" if names else ""
    is_cut = len(os.fsencode(diff)) >= DIFF_LIMIT_BYTES
    diff = diff.rpartition("\n")[0] if is_cut else diff
    state = {
        "root": root,
        "commit": commit,
        "branch": branch,
        "changed": changed,
        "untracked": untracked[:MOST_CHANGED_FILES],
    }
    return {**state, "diff_is_cut": is_cut}, mask_text(diff, config_secrets(re.sub(r"(?m)^[-+]", " ", diff)))


def code_version(code: dict[str, Any]) -> str | None:
    """One word that is the same where the tracked code is."""
    if not code.get("commit"):
        return None
    edits = sorted(item for item in dict(code.get("changed") or {}).items() if item[0] not in code.get("untracked", ()))
    return str(code["commit"])[:12] + (f"+{hashlib.sha256(str(edits).encode()).hexdigest()[:8]}" if edits else "")

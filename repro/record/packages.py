"""Lists the packages of the Python that runs it, which is the trainer's and may be old."""

import contextlib
import json
import os
import platform
import re
import sys

if __name__ == "__main__":
    versions = {}  # type: dict[str, str]
    # Folder names give the same as importlib.metadata, in a hundredth of the time.
    for folder in sys.path:
        with contextlib.suppress(OSError):
            for name in sorted(os.listdir(folder or ".")):
                match = re.fullmatch(r"([^-]+)-([^-]+)(-.*)?\.(dist|egg)-info", name)
                if match:
                    versions.setdefault(re.sub(r"[_.]+", "-", match[1]).lower(), match[2])
    python = {"executable": sys.executable, "version": platform.python_version()}
    print("\n" + json.dumps({"python": python, "packages": dict(sorted(versions.items()))}))

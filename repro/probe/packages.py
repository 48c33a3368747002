"""Lists the packages of the Python that runs it, which is the trainer's and may be old."""

import contextlib
import json
import os
import platform
import re
import sys
from urllib.parse import unquote, urlsplit


def origin_of(info):  # type: (str) -> dict[str, object]
    """Of a package that is not from an index, by its direct_url.json."""
    with open(os.path.join(info, "direct_url.json"), "rb") as file:
        direct = json.load(file)
    if direct.get("dir_info", {}).get("editable"):
        return editable(unquote(urlsplit(direct["url"]).path))
    if "vcs_info" in direct:
        inside = "#subdirectory=" + direct["subdirectory"] if "subdirectory" in direct else ""
        return {"url": "{vcs}+{url}@{commit_id}{inside}".format(url=direct["url"], inside=inside, **direct["vcs_info"])}
    # conda's packages name the folder in which they were built.
    return (
        {"url": direct["url"]}
        if os.path.exists(unquote(urlsplit(direct["url"]).path)) or direct["url"][:4] == "http"
        else {}
    )


def editable(folder):  # type: (str) -> dict[str, object]
    folder = os.path.realpath(folder)
    inside = [path for path in map(os.path.realpath, filter(None, sys.path)) if (path + "/").startswith(folder + "/")]
    return {"editable": folder, "paths": [path for path in inside if "-packages" not in path]}


def plain(name):  # type: (str) -> str
    return re.sub(r"[_.]+", "-", name).lower()


def python_facts():  # type: () -> dict[str, object]
    versions = {}  # type: dict[str, str]
    installs = {}  # type: dict[str, dict[str, object]]
    folders = set()  # type: set[str]
    # Folder names give the same as importlib.metadata, in a hundredth of the time.
    for folder in sys.path:
        with contextlib.suppress(OSError):
            for name in sorted(os.listdir(folder or ".")):
                match = re.fullmatch(r"([^-]+)-([^-]+)(-.*)?\.(dist|egg)-info", name)
                with contextlib.suppress(OSError, ValueError, KeyError):
                    if match and plain(match[1]) not in versions:
                        versions[plain(match[1])] = match[2]
                        folders.add(os.path.realpath(folder or "."))
                        installs[plain(match[1])] = origin_of(os.path.join(folder, name))
                    elif name.endswith(".egg-link"):
                        with open(os.path.join(folder, name)) as link:
                            installs[plain(name[:-9])] = editable(os.path.join(*link.read().splitlines()[:2]))
    python = {"executable": sys.executable, "version": platform.python_version(), "package_folders": sorted(folders)}
    origins = {name: origin for name, origin in installs.items() if origin}
    return {"python": python, "packages": dict(sorted(versions.items())), "installs": origins}


if __name__ == "__main__":
    print("\n" + json.dumps(python_facts()))

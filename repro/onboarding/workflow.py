"""The GitHub Actions workflow that runs the goldens for each pull request."""

from __future__ import annotations

import json
from contextlib import suppress
from importlib import metadata
from urllib.parse import urlsplit

PATH = ".github/workflows/repro.yml"
VARIABLE = "REPRO_SOURCE"
_TEXT = """\
name: Launch goldens

on: [push, pull_request]

permissions:
  contents: read

jobs:
  goldens:
    runs-on: ubuntu-latest
    defaults:
      run:
        working-directory: {folder}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install repro
        env:
          {variable}: {source}
        run: pip install pytest "${{{variable}:?set this repository variable to git+URL of repro}}"
      - name: Allow the sandbox its user namespaces
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0 || true
      - name: Compare each launch with its golden
        run: pytest --repro-only -o addopts= --repro-summary="$GITHUB_STEP_SUMMARY"
"""


def installed_from() -> str | None:
    """Return what pip would install this very repro by, if it came from a repository. Its name on PyPI is not ours."""
    with suppress(metadata.PackageNotFoundError, ValueError, LookupError):
        origin = json.loads(metadata.distribution("repro-launch").read_text("direct_url.json") or "")
        url = urlsplit(origin["url"])
        if url.scheme == "https":
            without_login = url._replace(netloc=url.netloc.rpartition("@")[2]).geturl()
            return f"git+{without_login}@{origin['vcs_info']['commit_id']}"
    return None


def workflow_text(folder: str, source: str | None) -> str:
    """`folder` is that of pyproject.toml, from the top of the repository."""
    given = json.dumps(source) if source else f"${{{{ vars.{VARIABLE} }}}}"
    return _TEXT.format(folder=json.dumps(folder), variable=VARIABLE, source=given)

"""What the releases offered and stored, and running commands on that."""

import json
import sys

from tests.support.project import DATA

RELEASE, LATEST = DATA / "release-6da253c", DATA / "release-33dfa97"


def entries(name):
    """The lines of a list, without comments. An indented line continues the one before."""
    text = (LATEST / name).read_text().replace("\n    ", " ")
    return [line for line in text.splitlines() if line and not line.startswith("#")]


def table(name):
    """A list whose lines are `key: word word ...`."""
    return {key: set(words.split()) for key, _, words in (line.partition(": ") for line in entries(name))}


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def printed(project, command, *args, status=0):
    done = project.repro(command, "--format", "json", *args)
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads(done.stdout)


def pytest_in(project, *args):
    return project.run(sys.executable, "-m", "pytest", "-q", *args)

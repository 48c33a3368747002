"""What commit 6da253c offered and stored."""

from tests.support.project import DATA

RELEASE = DATA / "release-6da253c"


def entries(name):
    """The lines of a list, without comments. An indented line continues the one before."""
    text = (RELEASE / name).read_text().replace("\n    ", " ")
    return [line for line in text.splitlines() if line and not line.startswith("#")]


def table(name):
    """A list whose lines are `key: word word ...`."""
    return {key: set(words.split()) for key, _, words in (line.partition(": ") for line in entries(name))}

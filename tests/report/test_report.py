"""The HTML report, in a real browser."""

import sys

import pytest

from tests.support.browser import browser
from tests.support.project import succeeded
from tests.support.sweeps import RATES, TRAINER

ATTACK = "</pre></script><script>document.title='x'</script><img src=x>"
PLOT = ".charts svg"


@pytest.fixture
def page(project):
    project.write("train.py", TRAINER)
    project.write("sweep.sh", f"for lr in {' '.join(RATES[:2])}; do {sys.executable} train.py --lr $lr; done")
    succeeded(project.repro("run", "sweep.sh"))
    project.write("train.py", f"{TRAINER}print({ATTACK!r})\n")
    labels = ("--name", ATTACK, "--tag", ATTACK)
    succeeded(project.repro("run", *labels, sys.executable, "train.py", "--lr", RATES[2], env={"NOTE": ATTACK}))
    succeeded(project.repro("report", "last~1", "last"))
    with browser(project.home / "browser") as page:
        page.open(project.path / "report.html")
        yield page
        assert page.problems == []


def test_every_control_works_and_users_text_stays_text(page):
    assert page.value("[document.title, document.scripts.length, document.images.length]") == ["repro report", 2, 0]
    assert page.texts(".legend label") == ["lr=0.01", "lr=0.3", f"{ATTACK}, lr=0.1"]
    assert page.texts("ins") == [f"+print({ATTACK!r})"]
    assert page.texts(".charts figure:first-child option")[:4] == [
        "loss",
        "val/loss",
        "val/accuracy",
        "steps per second",
    ]

    page.mouse("Moved", PLOT, 0.99)
    assert page.texts(".values:not([hidden]) > *")[:2] == ["step 40", "● 0.668972  lr=0.01"]

    assert "1e-6" not in page.texts(f"{PLOT} .y")
    page.click(".charts input")
    assert "1e-6" in page.texts(f"{PLOT} .y")

    page.mouse("Pressed", PLOT, 0.3), page.mouse("Moved", PLOT, 0.5), page.mouse("Released", PLOT, 0.5)
    assert 9 < min(steps := list(map(int, page.texts(f"{PLOT} .x")))) < max(steps) < 20
    page.click(PLOT, clicks=2)
    assert "40" in page.texts(f"{PLOT} .x")

    page.click(".legend input")
    assert len(page.texts("figure:first-child polyline")) == 2
    page.value("{ const one = document.querySelector('select'); one.value = 'val/accuracy';"
               "one.dispatchEvent(new Event('change', {bubbles: true})) }")  # fmt: skip
    assert len(page.texts("figure:first-child polyline ~ circle")) == 8

    for wanted in (["0.3", "0.1", "0.01"], ["0.01", "0.1", "0.3"]):
        page.click(f"#runs th:nth-child({page.texts('#runs th').index('loss') + 1}) button")
        assert page.texts("#runs td:last-child") == wanted

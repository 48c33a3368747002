import os
import re
import shutil
import sys

import pytest

from repro.recipes.common_options import HARNESS_OPTIONS
from tests.support.project import ROOT, succeeded

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]


def test_each_difference_names_a_test_that_exists():
    rows = [
        line for line in (ROOT / "docs/reference/differences.md").read_text().splitlines() if line.startswith("| ")
    ][1:]
    defined = {
        name for path in ROOT.glob("tests/**/test_*.py") for name in re.findall(r"def (test_\w+)", path.read_text())
    }
    assert rows
    assert {row.split("|")[-2].strip(" `") for row in rows} <= defined


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([^)#:]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text(errors="replace"))
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
        ]


def test_every_common_option_is_described():
    text = (ROOT / "docs/reference/recipes.md").read_text()
    assert [name for name in HARNESS_OPTIONS if f"--{name}" not in text] == []


def test_the_python_example_runs(project):
    (example,) = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/reference/plan.md").read_text())
    assert "'--global-batch-size', '16'" in succeeded(project.run(sys.executable, "-c", example)).stdout


def pattern_of(expected):
    """Numbers, and so ids and times, may differ. `...` stands for any lines."""
    lines = (
        r"(?:.*\n)*?" if line == "..." else re.sub(r"\w*[0-9]\w*", r"\\w+", re.escape(line)) + r" *\n"
        for line in expected.splitlines()
    )
    return "".join(lines)


@pytest.mark.cpu
@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```console" in page.read_text()], ids=lambda page: page.name
)
def test_the_console_blocks_show_what_their_commands_print(project, page):
    shutil.copy(ROOT / "examples/train.py", project.path)
    project.env["PATH"] = f"{os.path.dirname(sys.executable)}:{project.env['PATH']}"
    project.write("../.gitconfig", "[user]\nname = tests\nemail = tests@example.invalid")
    for opening, text in re.findall(r"(?ms)^```(\w.*?)\n(.*?)^```", page.read_text()):
        if title := re.search(r'title="(.*)"', opening):
            project.write(title[1], text)
        for command, expected in re.findall(r"(?ms)^\$ (.*?)\n(.*?)(?=^\$ |\Z)", text) if opening == "console" else ():
            printed = project.run("bash", "-c", f"exec 2>&1; {command}").stdout
            assert re.search(pattern_of(expected), printed) if expected else not printed, f"$ {command}\n{printed}"

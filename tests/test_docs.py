import re
import sys

import pytest

from repro.recipes.common_options import HARNESS_OPTIONS
from tests.support.project import ROOT, succeeded

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_each_difference_names_a_test_that_exists():
    rows = [line for line in (ROOT / "docs/differences.md").read_text().splitlines() if line.startswith("| ")][1:]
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
    text = (ROOT / "docs/recipes.md").read_text()
    assert [name for name in HARNESS_OPTIONS if f"--{name}" not in text] == []


def test_the_python_example_runs(project):
    (example,) = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/plan.md").read_text())
    assert "'--global-batch-size', '16'" in succeeded(project.run(sys.executable, "-c", example)).stdout

"""`repro test --base`, and the exact golden of a training."""

import sys

import pytest

from tests.support.project import assert_refused, succeeded
from tests.support.protection import users_files
from tests.support.runs import commit_all, report_of, verdict

TRAIN = (sys.executable, "train.py")
PLAIN = """
from lib.rate import RATE
for step in range(1, 5):
    print("step", step, "loss", float(open("data/rows.txt").read()) * RATE**step)
"""
TORCH = """
import torch
from torch import nn
torch.manual_seed(0)
model = nn.Sequential()
model.embed, model.act, model.head = nn.Linear(4, 8), nn.GELU("none"), nn.Linear(8, 1)
optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.01)
for step, batch in enumerate(torch.utils.data.DataLoader(torch.randn(24, 4), 4, True), 1):
    loss = model(batch).square().mean()
    optimizer.zero_grad(), loss.backward(), optimizer.step(), print(f"step {step} loss {loss:.2f}")
"""
# As setuptools makes one for an editable install.
FINDER = """
import importlib.util, sys
class Finder:
    def find_spec(name, *_):
        return importlib.util.spec_from_file_location(name, {!r}) if name == "lib" else None
sys.meta_path.append(Finder)
"""


def unchanged(project, revision="HEAD", **details):
    return report_of(project, "--only=unchanged", f"--base={revision}", *TRAIN, **details)["unchanged"]


@pytest.fixture
def checkout(project):
    for name, text in {"train.py": PLAIN, "src/lib/__init__.py": "", "src/lib/rate.py": "RATE = 0.5"}.items():
        project.write(name, text)
    project.write(".gitignore", "data\n__pycache__"), project.write("data/rows.txt", "3"), commit_all(project)
    project.env["PYTHONPATH"] = project.path / "src"
    return project


@pytest.mark.parametrize("installed", ["by PYTHONPATH", "by a path", "by a finder"])
def test_the_base_has_its_own_code_and_the_ignored_data(checkout, installed):
    hook = {
        "by a path": f"import sys; sys.path.append({str(checkout.path / 'src')!r})",
        "by a finder": FINDER.format(str(checkout.path / "src/lib/__init__.py")),
    }
    if installed in hook:
        checkout.env["PYTHONPATH"] = checkout.write("../site/sitecustomize.py", hook[installed]).parent
    checkout.write("src/lib/rate.py", "RATE = 1 / 2")
    assert unchanged(checkout)["status"] == "passed"
    checkout.write("src/lib/rate.py", "RATE = 0.25")
    before = users_files(checkout)
    found = unchanged(checkout)
    assert found["status"] == "failed" and "changed files: src/lib/rate.py" in found["message"]
    assert users_files(checkout) == before


def test_git_bisect_finds_the_commit(checkout):
    for text in ("RATE = 1 / 2", "RATE = 0.4  # this one", "RATE = 2 / 5"):
        checkout.write("src/lib/rate.py", text), commit_all(checkout)
    first = succeeded(checkout.run("git", "rev-parse", "HEAD~3")).stdout.strip()
    succeeded(checkout.run("git", "bisect", "start", "HEAD", first))
    test = (sys.executable, "-m", "repro", "test", "--only=unchanged", f"--base={first}", *TRAIN)
    succeeded(checkout.run("git", "bisect", "run", *test))
    assert "this one" in checkout.run("git", "show", "refs/bisect/bad:src/lib/rate.py").stdout


def test_a_revision_that_does_not_exist_is_refused(checkout):
    assert_refused(checkout.repro("test", "--base=--all", *TRAIN), "is no revision", status=2)


@pytest.mark.cpu
def test_the_first_module_that_differs_is_named_and_a_renamed_one_is_matched(project):
    project.write("train.py", TORCH), commit_all(project)
    project.write("train.py", TORCH.replace("model.embed", "model.first"))
    assert unchanged(project)["status"] == "passed"
    project.write("train.py", TORCH.replace('"none"', '"tanh"'))
    assert "step 1, rank 0: the output of act" in unchanged(project)["message"]


@pytest.mark.cpu
def test_a_golden_is_exact_under_its_key_and_holds_the_settings_on_any_machine(project):
    project.write("train.py", TORCH), succeeded(project.repro("verify", "--save=golden.txt", *TRAIN))

    def against(source):
        project.write("train.py", source)
        return verdict(project, "--against=golden.txt", *TRAIN)

    assert "gradient" in against(TORCH)["compared"]
    assert against(TORCH.replace('"none"', '"tanh"'))["verdict"] == "differs"
    golden = project.path / "golden.txt"
    golden.write_text(golden.read_text().replace("# threads: ", "# threads: 9"))
    elsewhere = against(TORCH)
    assert (elsewhere["verdict"], "gradient" in elsewhere["not_compared"]) == ("close", True)
    assert "weight_decay" in against(TORCH.replace("0.01", "0.0"))["message"]

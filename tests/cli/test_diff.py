import json

import pytest

from tests.support.project import DATA, assert_refused, succeeded

pytestmark = pytest.mark.usefixtures("sandbox")
SCRIPT = "torchrun t.py --lr ${1:-1e-5} --name $(date +%s%N)-$RANDOM"


def test_two_scripts(project):
    project.write("a.sh", SCRIPT), project.write("my b.sh", SCRIPT.replace("1e-5", "2e-5"))
    done = project.repro("diff", "a.sh", "my b.sh")
    assert (done.returncode, done.stdout) == (1, "--lr: 1e-5 -> 2e-5\n")
    assert succeeded(project.repro("diff", "a.sh", "my b.sh", "--", "3")).stdout == "No difference.\n"
    found = json.loads(project.repro("diff", "--format", "json", "a.sh 4", "a.sh 5").stdout)
    assert found == {"differences": [{"launch": None, "name": "--lr", "a": "4", "b": "5"}]}


def test_recipes_and_saved_plans(project):
    call = "retool-sft --ascend-env none"
    saved = succeeded(project.repro(*call.split(), "--format", "json")).stdout
    project.write("saved.json", "\ufeff" + saved.replace("\n", "\r\n"))
    succeeded(project.repro("diff", "saved.json", call))
    assert project.repro("diff", "saved.json", f"{call} -- optim.lr=2e-5").stdout == "optim.lr: (absent) -> 2e-5\n"


def test_a_saved_trace_equals_its_script(project):
    plan = project.trace("export PATH=/x:$PATH HF_TOKEN=s3cret-1; python t.py > t.log &")
    succeeded(project.repro("diff", project.write("saved.json", json.dumps(plan)), "train.sh"))


def test_a_plan_of_format_1_still_opens(project):
    project.write("train.sh", "export A=2\ntorchrun t.py --lr 1e-5 | tee t.log\n")
    assert project.repro("diff", DATA / "plan-format-1.json", "train.sh").stdout == "env A: 1 -> 2\n"


@pytest.mark.parametrize(
    ("name", "content", "phrase"),
    [
        ("b.sh", "exit 3", "launches nothing"),
        ("b.sh", "python t.py; yes", "cannot be compared"),
        ("b.json", "{", "broken JSON"),
        ("b.json", "[]", "not a saved plan"),
        ("b.json", '{"format": 1, "steps": [{"kind": "launch", "argv": [1], "cwd": ""}]}', "not a saved plan"),
        ("b.json", '{"format": 2}', "upgrade"),
        ("absent.sh", None, "neither a file nor a recipe"),
    ],
)
def test_what_cannot_be_judged_gives_2(project, name, content, phrase):
    project.write("a.sh", SCRIPT)
    if content:
        project.write(name, content)
    assert_refused(project.repro("diff", "a.sh", name), phrase, status=2)

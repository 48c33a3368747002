"""Named launches, what a golden covers, and what a run says at its end."""

import json

import pytest

from repro.errors import ReproError
from repro.settings import load_settings
from repro.testing.cases import cases_of
from repro.testing.golden_file import as_golden, held, traced
from repro.testing.markdown import code
from tests.support.project import assert_refused, succeeded
from tests.support.runs import commit_all, git
from tests.testing.test_plugin import pytest_in

pytestmark = pytest.mark.usefixtures("sandbox")
GLOB = '[tool.repro]\nscripts = ["*.sh"]\n'
TABLE = """
[tool.repro]
scripts = ["scripts/**/*.sh", "!scripts/old", "scripts/old/kept.sh"]

[[tool.repro.launch]]
name = "ascend"
command = "bash scripts/train.sh '0.1'"
env = { NODE_RANK = 1 }
marks = ["npu", "nightly"]

[[tool.repro.launch]]
name = "plain"
command = "python train.py"
"""


def only_case(project, script):
    project.write("pyproject.toml", GLOB)
    project.write("train.sh", script)
    settings = load_settings(project.path)
    return next(case for case in cases_of(settings) if case.name == "train.sh"), settings


def result_of(project, script, update=False):
    case, settings = only_case(project, script)
    return held(traced(case, settings), case.name, case.golden, project.path, update)


def test_named_launches_have_arguments_variables_and_markers(project):
    project.write("pyproject.toml", TABLE + '[tool.pytest.ini_options]\naddopts = "--strict-markers"\n')
    project.write("scripts/train.sh", '. "$(dirname "$0")/shared/log.sh"; python t.py --lr ${1:?} --rank $NODE_RANK')
    for name in ("shared/log.sh", "old/deep/broken.sh"):
        project.write(f"scripts/{name}", "true")
    for name in ("old/kept.sh", "build/a.sh"):
        project.write(f"scripts/{name}", "python t.py")
    told = succeeded(pytest_in(project, "--repro-update")).stdout
    assert "4 passed" in told and "new goldens:\n  ascend\n  plain\n  scripts/build/a.sh\n  scripts/old/kept.sh" in told
    (launch,) = json.loads((project.path / "goldens/launches/ascend.json").read_text())["steps"]
    assert launch["argv"][2:] == ["--lr", "0.1", "--rank", "1"]
    assert "1 passed" in succeeded(pytest_in(project, "-m", "npu and nightly")).stdout
    project.write("tests/test_a.py", "def test_a(): pass")
    assert "left out 4 goldens" in succeeded(pytest_in(project, "tests")).stdout
    project.write("conftest.py", "import absent")
    project.write("scripts/__init__.py", "import absent")
    assert "4 passed" in succeeded(pytest_in(project, "--repro-only")).stdout


@pytest.mark.parametrize(
    ("table", "told"),
    [
        ('[tool.repro.launch]\nname = "a"', "double brackets"),
        ('[[tool.repro.launch]]\ncommand = "a.sh"', "number 1: it needs a name"),
        ('[[tool.repro.launch]]\nname = "../a"\ncommand = "a.sh"', "needs a name"),
        ('[[tool.repro.launch]]\nname = "a"', "needs a command"),
        ('[[tool.repro.launch]]\nname = "a"\ncommand = "a.sh \'"', "No closing quotation"),
        ('[[tool.repro.launch]]\nname = "a"\ncommand = "a.sh"\nmarkers = []', "no setting 'markers'"),
        ('[[tool.repro.launch]]\nname = "a"\ncommand = "a.sh"\n' * 2, "another launch has that name"),
    ],
)
def test_a_wrong_table_is_named(project, table, told):
    project.write("pyproject.toml", table)
    with pytest.raises(ReproError, match=told):
        load_settings(project.path)


@pytest.mark.parametrize(
    ("before", "after", "told"),
    [
        ("d=exp", "d=exp; rm -rf $d", "deletes: (absent) -> rm -rf exp"),
        ("d=tmp; rm -rf $d", "d=/data; rm -rf $d", "rm -rf /data"),
        ("source /absent/set_env.sh", "", "sources: source /absent/set_env.sh -> (absent)"),
        (". ./env.sh", "", "sources"),
        ("conda activate a", "conda activate b", "activates: (absent) -> conda activate b"),
        ("module load cuda/11", "module load cuda/12", "cuda/12"),
        ("", "sudo /bin/mv a b || true", "moves"),
        ("u=http://a.invalid; wget $u", "u=http://b.invalid; wget $u", "downloads"),
        ("", "find . -name '*.pt' -delete", "deletes"),
        ("", "[ -d exp ] && rm -r exp", "rm -r exp, on a condition"),
        ("CLEAN=false; if $CLEAN; then rm -f a; fi", "CLEAN=true; if $CLEAN; then rm -f a; fi", "rm -f a"),
        ("cd /tmp; rm -f a; cd -", "rm -f a", "rm -f a, in /tmp"),
        ("python a.py &\nwait", "python a.py &", "waits: wait -> (absent)"),
        ("python a.py", "timeout -s INT 60 python a.py", "timeout -s INT 60"),
        ("set -o pipefail", "", "a failed trainer: fails the script -> goes unnoticed"),
    ],
)
def test_a_golden_covers_what_the_script_does(project, before, after, told):
    project.write("env.sh", "true")
    result_of(project, f"{before}\npython train.py | tee log", update=True)
    assert told in result_of(project, f"{after}\npython train.py | tee log").failure


@pytest.mark.parametrize("ending", ["|| true", "| cat", "&", "\necho done", ">log; trap 'exit 0' EXIT"])
def test_a_failure_that_no_longer_fails_the_script_is_a_change(project, ending):
    result_of(project, "python train.py >log\n# The end.", update=True)
    assert "a failed trainer" in result_of(project, f"python train.py {ending}").failure


def test_a_golden_does_not_depend_on_the_files_that_a_machine_has(project):
    script = """
        rm -f logs/*.log
        if [ -d exp ]; then rm -r exp; else wget http://a.invalid/exp; fi
        for file in *.tmp; do mv $file old; done
        [[ -f local.sh ]] && . ./local.sh
        python train.py
    """
    result_of(project, script, update=True)
    for name in ("logs/a.log", "exp/model", "a.tmp", "local.sh"):
        project.write(name)
    assert result_of(project, "# A remark.\n" + script).failure is None


def test_an_effect_keeps_no_secret(project):
    case, settings = only_case(project, "T=hf_aB3dE5gH7jK9mN1pQ3sT5vW7; curl -u me:pw-12x9 -H $T a; python t.py")
    (effect,) = as_golden(traced(case, settings), project.path).script.effects
    assert effect.startswith("downloads: curl") and "aB3dE5" not in effect and "pw-12x9" not in effect


def test_a_golden_outlasts_its_own_commit(project):
    asked = ["rev-parse HEAD", "rev-parse --short HEAD", "log -1 --format=%h-%cd", "describe --always --dirty"]
    asked += ["rev-list --count HEAD", "branch --show-current", "rev-parse --show-toplevel"]
    script = "python t.py " + " ".join(f'"$(git {question})"' for question in asked)
    only_case(project, script)
    commit_all(project)
    result_of(project, script, update=True)
    git(project, "checkout", "-qb", "other")
    commit_all(project)
    project.write("pyproject.toml", GLOB + "\n")
    assert result_of(project, script).failure is None
    words = json.loads((project.path / "goldens/train.sh.json").read_text())["steps"][0]["argv"]
    assert len(words[2]) == 40 and words[2].startswith(words[3]) and words[-1] == "<WORKDIR>"


def test_the_end_of_a_run_and_its_summary(project):
    project.write("pyproject.toml", GLOB)
    project.write("shared.yaml", "layers: 2")
    for name in ("a", "b", "gone"):
        project.write(f"{name}.sh", "python t.py --config shared.yaml --lr 0.1")
    project.write("nodes.sh", 'if [ "$N" ]; then\n  torchrun \\\n  t.py\nelse\n  python t.py\nfi\npython -c 1')
    succeeded(pytest_in(project, "--repro-update"))
    (project.path / "gone.sh").unlink()
    project.write("shared.yaml", "layers: 3")
    project.write("a.sh", "python t.py --config shared.yaml --lr '<b>@me `x`'")
    project.write("new.sh", "python t.py")
    assert_refused(pytest_in(project, "-n2", "--repro-summary=out/s.md"), "nodes.sh: 2\n", "goldens/gone.sh.json")
    text = (project.path / "out/s.md").read_text()
    assert text.count("layers") == 1 and "`shared.yaml: layers`: `2` → `3`, for `a.sh`, `b.sh`" in text
    assert "- `--lr`: `0.1` → `` '<b>@me `x`' ``" in text and "### Not judged\n\n- `new.sh`" in text
    assert "updated the golden of b.sh:\n  shared.yaml: layers: 2 -> 3" in pytest_in(project, "--repro-update").stdout


def test_the_summary_may_be_a_file_that_lies_outside_the_project(project):
    project.write("a.sh", "python train.py")
    project.write("pyproject.toml", '[tool.repro]\nscripts = ["a.sh"]\n')
    summary = project.write(project.home / "summary.md")
    succeeded(pytest_in(project, "--repro-only", "--repro-update", "--repro-summary", summary))
    assert "a.sh" in summary.read_text()


def test_a_code_span_holds_any_text():
    assert [code(text) for text in ("a\n# b", "``", "\x1b[0m")] == ["`a\\n# b`", "``` `` ```", "`\\x1b[0m`"]


def test_with_no_marked_test_the_wheels_own_are_named(project):
    assert "pytest --pyargs repro -m npu" in pytest_in(project, "-m", "npu").stdout

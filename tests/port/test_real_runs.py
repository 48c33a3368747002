"""The proof cannot see what a launch writes, so here the script and its recipe both really run."""

import shutil
import sys

import pytest

from tests.support.porting import NOTING, argv_of, ported, really_run
from tests.support.project import assert_refused, succeeded

pytestmark = pytest.mark.usefixtures("sandbox")
TRAIN = "mkdir -p exp\npython train.py --write exp/a.pt 100\npython more.py --write exp/b.pt 7\n"
EACH = 'for c in exp/*.pt; do\n[ -f "$c" ] || continue\n{}\ndone\npython last.py'
SCRIPTS = {
    "file's text": 'python eval.py "$(<exp/a.pt)"',
    "function with a variable": 'score() { python eval.py "$1" "$GPU"; }\n' + EACH.format('GPU=0 score "$c"'),
    "pattern in eval": 'line="python average.py exp/*.pt"\neval "$line"',
    "helper before a launch": EACH.format("grep -q 100 $c && python eval.py $c\ncp $c exp/no/x && python never.py"),
    "launch if a helper fails": EACH.format("mkdir exp/once || python again.py $c"),
    "status of a guard": EACH.format('mkdir exp/once || { echo "twice"; exit 5; }'),
    "function that fails": 'set -e\nhas() { test -f "$1" && echo found; }\n' + EACH.format("has exp/final.pt"),
    "function that returns": 'set -e\nhas() { [ -f "$1" ] || return; echo ok; }\n' + EACH.format("has exp/final.pt"),
    "checked function": 'copy() { cp "$1" exp/no/x; }\n' + EACH.format("copy $c || exit 1"),
    "subshell that fails": "set -e\n" + EACH.format("([ -f exp/final.pt ] && python eval.py)"),
    "sourced function": "source ./helpers.sh\n"
    + EACH.format('python eval.py "$(tag $c)"\nnote $c')
    + " $(cat exp/noted)",
    "checked substitution": EACH.format("N=$(echo $c | grep b.pt) || exit 1\npython eval.py $N"),
    "long chain": EACH.format("cd exp && grep -q 100 ../$c && python eval.py $c\ncd -\nls $c && grep 100 $c || exit 4"),
    "unused substitution": "set -e\n" + EACH.format("UNUSED=$(cat exp/final.pt)"),
    "shift too far": EACH.format("shift"),
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_both_launch_the_same_and_end_alike(project, name):
    project.write("helpers.sh", 'PREFIX=p\ntag() { echo "$PREFIX$1"; }\nnote() { tag "$1" >> exp/noted; }\n')
    ported(project, TRAIN + SCRIPTS[name])
    done, calls = really_run(project)
    shutil.rmtree(project.path / "exp")
    (project.home / "calls").write_text("")
    original = project.run("bash", "train.sh")
    assert (done.returncode, calls) == (original.returncode, (project.home / "calls").read_text().splitlines())
    assert done.returncode == 0 or "error" in done.stderr


def test_a_dry_run_does_not_try_a_helper(project):
    ported(project, "if touch made; then python t.py; fi")
    assert "touch made" in succeeded(project.repro("run", "--dry-run", "recipe.py")).stdout
    assert not (project.path / "made").exists()


def test_a_failed_launch_inside_a_pipeline_ends_the_run(project):
    ported(project, 'MORE=""\npython list.py $MORE | sort > sorted\npython t.py')
    done, calls = really_run(project, "--more=--fail")
    assert (done.returncode, calls) == (3, ["list.py --fail"])


def test_verify_does_not_move_output_that_a_later_stage_reads(project):
    ported(project, TRAIN + 'python eval.py "$(cat exp/a.pt)"')
    project.program("python", NOTING)
    assert "eval.py" in project.repro("verify", "--no-check", "recipe.py").stderr
    assert next(project.path.glob(".repro/outputs/**/calls")).read_text().endswith("eval.py 100\n")
    assert_refused(project.repro("verify", "recipe.py", env={"REPRO_PROTECTION": "partial"}), "--in-place", status=2)
    assert not (project.path / "exp").exists()


def test_the_golden_does_not_depend_on_what_a_run_left(project):
    ported(project, TRAIN + EACH.format("python eval.py $c"), "--test")
    succeeded(project.run(sys.executable, "-m", "pytest", "-q", "--repro-update"))
    succeeded(really_run(project)[0])
    succeeded(project.run(sys.executable, "-m", "pytest", "-q"))


@pytest.mark.parametrize("guard", [". ./$NAME.sh || exit 1", "set -e; source $NAME.sh", "cd $NAME; mkdir -p out"])
def test_a_missing_file_or_folder_stops_a_run_and_only_warns_in_a_dry_run(project, guard):
    project.write("here.sh"), project.write("here/t.py")
    ported(project, f"NAME=here\n{guard}\npython t.py")
    assert "gone" in succeeded(project.repro("run", "--dry-run", "recipe.py", "--name", "gone")).stderr
    assert_refused(project.repro("run", "recipe.py", "--name", "gone"), "gone", "is missing")
    assert not (project.path / "gone").exists()


def test_the_head_nodes_address_is_asked_only_inside_an_allocation(project):
    ported(project, 'IP=$(srun --nodes=1 -w a hostname --ip-address)\ntorchrun --rdzv_endpoint "$IP:1" t.py')
    project.program("srun", "print('10.0.0.1')")
    assert argv_of(project) == "torchrun --rdzv_endpoint :1 t.py"
    assert argv_of(project, env={"SLURM_JOB_ID": 1}) == "torchrun --rdzv_endpoint 10.0.0.1:1 t.py"

"""What is missing here, what is inexact, and why a script launches nothing."""

import pytest

from tests.support.project import assert_refused, commands, launches

pytestmark = pytest.mark.usefixtures("sandbox")


def notes(plan):
    return "\n".join(plan["script"]["inexact"])


def test_an_ascend_script_traces_on_a_laptop(project, level):
    script = """
    #!/bin/bash -e
    source /no/Ascend/set_env.sh
    . "$(dirname "${BASH_SOURCE[0]}")/absent.sh" || exit 1
    n=$(no-such-smi || echo 8)
    no-such-tool info
    torchrun --nproc_per_node $n t.py
    """
    plan = project.trace(script, "--sandbox", level)
    assert len(launches(plan)) == 1
    assert [(step["effect"], step["argv"][0], step["line"]) for step in plan["steps"][:-1]] == [
        ("missing-source", "/no/Ascend/set_env.sh", 2),
        ("missing-source", "./absent.sh", 3),
        ("missing-command", "no-such-smi", 4),
        ("missing-command", "no-such-tool", 5),
    ]
    assert commands(plan) == ["torchrun --nproc_per_node 8 t.py"]
    assert "it ends with status 1" in notes(plan)


def test_commands_that_fail_for_want_of_a_download_do_not_stop_it(project):
    plan = project.trace("set -e; wget http://127.0.0.1:9/a; mv a b; python t.py")
    assert commands(plan) == ["python t.py"]
    assert "every failed command" in notes(plan)
    assert plan["script"]["exit_status"] == 1


def test_a_missing_folder_is_gone_past(project):
    (launch,) = launches(project.trace("set -e; cd checkout/recipe; python t.py"))
    assert launch["cwd"] == f"{project.path}/checkout/recipe"


def test_a_script_that_needs_its_own_folder_is_traced_there(project):
    project.write("egs/path.sh", "export A=1"), project.write("egs/run.sh", ". ./path.sh || exit 1\npython t.py")
    done = project.repro("trace", "egs/run.sh")
    assert f"traced from {project.path}/egs" in done.stdout
    assert "A=1" in done.stdout


def test_a_script_that_needs_slurm_gets_one_node(project):
    plan = project.trace("set -u; srun -N $SLURM_NNODES python t.py")
    assert (commands(plan), launches(plan)[0]["env"]) == (["srun -N 1 python t.py"], {})
    assert "Slurm's variables" in notes(plan)


def test_the_scripts_own_status_and_errors(project):
    end = project.trace("python a.py \\ \n  --lost\necho oops >&2; exit 7")["script"]
    assert end["exit_status"] == 7
    assert end["stderr"] == "train.sh: line 2: --lost: command not found\noops\n"


@pytest.mark.parametrize(
    ("script", "note"),
    [
        ("best=$(python find.py); python t.py $best", "train.sh:1: the script reads the output of python"),
        ("python t.py | tee t.log\ngrep loss t.log", "train.sh:2: grep reads a launch's output"),
        ("python t.py --out=o\nls o/checkpoint-*", "train.sh:2: ls reads a launch's output"),
        ("python t.py $(nvidia-smi -L | wc -l)", "nvidia-smi sees no device"),
        ("while :; do :; done & python t.py", "background jobs still ran"),
    ],
)
def test_where_a_plan_may_be_inexact(project, script, note):
    assert note in notes(project.trace(script))


def test_an_exact_plan_has_no_note(project):
    project.write("c.txt")
    script = "while :; do sleep 1; done & watcher=$!\npython t.py 2>&1 | tee t.log; cat c.txt; kill $watcher; wait"
    assert [note for note in project.trace(script)["script"]["inexact"] if "Landlock" not in note] == []


@pytest.mark.parametrize(
    ("script", "phrases"),
    [
        ('[ $# = 2 ] || { echo "Usage: N DIR"; exit 3; }\npython t.py', ["status 3 at train.sh:1", "Usage: N DIR"]),
        ("set -u\npython t.py $MODEL", ["MODEL: unbound variable"]),
        ("set -e; false; python t.py", ["status 1"]),
        ("ADDR=<your ip>\npython t.py", ["syntax error"]),
        ("mytrain --lr 1", ["If mytrain is a launcher", "--launcher"]),
        ("sbatch job.sh", ["hands its job to sbatch"]),
        ("", ["no launcher"]),
    ],
)
def test_a_script_that_launches_nothing_says_why(project, script, phrases):
    project.write("train.sh", script)
    assert_refused(project.repro("trace", "train.sh"), "No launch: ", *phrases)


def test_windows_line_ends_are_named(project):
    plan = project.trace("python t.py out\r\n")
    assert commands(plan) == ["python t.py out\r"]
    assert "CRLF" in plan["warnings"][0]


def test_a_wait_for_a_server_is_left_but_a_long_sweep_is_not(project):
    script = """
    python server.py > s.log &
    until grep -q ready s.log; do sleep 1; done
    for n in $(seq 120); do python t.py; sleep 1; done
    """
    plan = project.trace(script, "--timeout", "200")
    assert len(launches(plan)) == 121
    assert "train.sh:2: a loop slept 100 times" in notes(plan)


def test_slurms_variables_are_named_where_they_are_empty(project):
    assert "reads SLURM_NNODES" in notes(project.trace("srun -N $SLURM_NNODES python t.py"))
    assert commands(project.trace("set -eu; source absent.sh; srun -N $SLURM_NNODES x")) == ["srun -N 1 x"]

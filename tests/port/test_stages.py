"""Ports whose later steps depend on earlier ones, or run side by side."""

import json
from pathlib import Path

import pytest

from tests.support.porting import planned, ported, really_run
from tests.support.project import assert_refused, commands, succeeded
from tests.support.runs import shown

pytestmark = pytest.mark.usefixtures("sandbox")
STAGED = """
    LR=1
    mkdir -p exp
    torchrun train.py --lr $LR --write exp/best 7
    for name in $(ls exp); do
      python convert.py $name $(cat exp/$name)
    done
    if [ ! -f exp/best ]; then echo "no checkpoint"; exit 4; fi
    python score.py exp/b*
"""


def recorded_plan(project):
    return json.loads(Path(shown(project)["folder"], "plan.json").read_text())


def test_a_launch_gets_what_an_earlier_one_wrote(project):
    ported(project, STAGED)
    done, calls = really_run(project, "--", "--lr", "5")
    assert calls == ["train.py --lr 5 --write exp/best 7", "convert.py best 7", "score.py exp/best"], done.stderr
    assert done.returncode == 0 and "warning" not in done.stderr
    assert commands(recorded_plan(project)) == [f"torchrun {calls[0]}", *(f"python {call}" for call in calls[1:])]


def test_a_dry_run_runs_nothing_and_says_where_it_guesses(project):
    ported(project, STAGED)
    plan = planned(project)
    assert [step["kind"] for step in plan["steps"]] == ["mkdir", "launch", "catch-up"]
    assert "no checkpoint" in plan["warnings"][0] and not (project.path / "exp").exists()
    project.write("exp/best", "8")
    assert commands(planned(project))[1:] == ["python convert.py best 8", "python score.py exp/best"]
    assert "catch-up" in project.repro("run", "--dry-run", "recipe.py").stdout


def test_a_failure_or_a_refusal_in_a_later_stage_ends_the_run(project):
    ported(project, STAGED.replace("for name", "rm -f exp/best\n    for name"))
    done, calls = really_run(project)
    assert_refused(done, "no checkpoint", status=4)
    assert len(calls) == 1 and shown(project)["status"] == "failed"
    done, calls = really_run(project, "--", "--fail")
    assert (done.returncode, len(calls)) == (3, 1) and (project.path / "exp/best").exists()


def test_what_reads_no_file_needs_no_stage(project):
    ported(project, "mkdir -p o\npython a.py\nN=$(echo 1,2 | awk -F, '{print NF}')\npython b.py $N\n")
    assert "catch-up" not in [step["kind"] for step in planned(project)["steps"]]


def test_background_jobs_run_side_by_side(project):
    script = """
        MORE=""
        i=0
        for name in a b; do
          {
            export GPU=$i
            other=$(echo $name | tr ab ba)
            python decode.py --write $name.began x --await $other.began $MORE > $name.log 2>&1
            cp $name.log $name.copy
          } &
          ((i += 1))
        done
        wait
        python score.py $(cat a.copy) ${GPU:-none} $i
    """
    assert "with script.background():" in ported(project, script)
    done, calls = really_run(project)
    assert succeeded(done) and len(calls) == 3 and calls[-1] == "score.py decode.py none 2"
    assert len(commands(recorded_plan(project))) == 3
    assert "GPU" not in planned(project)["steps"][-1]["env"]
    done, calls = really_run(project, "--more=--fail")
    assert (done.returncode, len(calls)) == (3, 2) and (project.path / "a.log.1").exists()


def test_launches_add_to_one_log(project):
    ported(project, "echo first > all.log\nfor n in a b; do python $n.py 2>&1 | tee -a all.log; done")
    succeeded(really_run(project)[0])
    assert (project.path / "all.log").read_text() == "first\na.py\nb.py\n"


def test_a_launch_inside_another_script_is_proven_and_named(project):
    project.write("local/prepare.sh", '#!/bin/bash\npython prepare.py "$1"').chmod(0o755)
    project.write("train.sh", "DATA=d\nlocal/prepare.sh $DATA || exit 1\ntorchrun train.py $DATA")
    done = succeeded(project.repro("port", "train.sh", "-o", "recipe.py"))
    assert "lacks 1 launch made by other scripts or in shell calls" in done.stderr
    assert really_run(project, "--data", "e")[1] == ["prepare.py e", "train.py e"]


def test_a_limit_reaches_the_trainer(project):
    ported(project, "ulimit -n 77\npython t.py")
    project.program("python", "import resource; print(resource.getrlimit(resource.RLIMIT_NOFILE))")
    assert succeeded(project.repro("run", "recipe.py", "--no-check")).stdout == "(77, 77)\n"


@pytest.mark.parametrize("ending", ["> t.log 2> t.err", "> >(tee t.log) 2> >(tee t.err >&2)"])
def test_errors_keep_a_log_of_their_own(project, ending):
    ported(project, f"torchrun t.py {ending}")
    project.program("torchrun", "import sys; print('out'); print('bad', file=sys.stderr)")
    assert "bad" in succeeded(project.repro("run", "recipe.py", "--no-check")).stderr
    assert [(project.path / name).read_text() for name in ("t.log", "t.err")] == ["out\n", "bad\n"]

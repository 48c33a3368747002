import shutil
from pathlib import Path

import pytest

from repro.isolated.fresh_output import FreshOutput
from repro.plan import Launch
from tests.support.project import assert_refused, succeeded
from tests.support.runs import LAUNCH, listed, shown, train, training_project


def fresh_checkpoint(project):
    (path,) = project.path.glob(".repro/outputs/*/out/checkpoint")
    return path.read_text()


def test_a_replay_repeats_the_curve_in_a_fresh_folder(project):
    first = train(training_project(project, f"{LAUNCH} --seed $RANDOM | tee t.log"), env={"MODE": "then"})
    before = [(project.path / name).stat().st_mtime_ns for name in ("out/checkpoint", "t.log")]
    done = succeeded(project.repro("replay", "--strict", "last", env={"MODE": "now"}))
    assert done.stdout.startswith("No drift.") and "Losses: identical over 8 steps" in done.stdout
    assert before == [(project.path / name).stat().st_mtime_ns for name in ("out/checkpoint", "t.log")]
    assert fresh_checkpoint(project).endswith("then") and shown(project)["replay_of"] == first


def test_drift_is_listed_and_strict_refuses(project):
    train(training_project(project))
    project.write("data.txt", "6")
    assert_refused(project.repro("replay", "--strict", "last"), "data.txt", "--strict")
    assert len(listed(project)["runs"]) == 1
    done = project.repro("replay", "last")
    assert (done.returncode, "differ first at step 1" in done.stdout) == (1, True)


def test_secrets_come_from_the_present_environment(project):
    train(
        training_project(project, f"{LAUNCH} --hf-token $MY_TOKEN"), env={"HF_TOKEN": "old-one", "MY_TOKEN": "old-two"}
    )
    assert_refused(project.repro("replay", "last"), "set MY_TOKEN", status=2)
    succeeded(project.repro("replay", "last", env={"HF_TOKEN": "new-one", "MY_TOKEN": "new-two"}))
    assert fresh_checkpoint(project).split()[1:] == ["new-two", "new-one"]


def test_with_no_known_output_only_in_place_writes_to_the_workdir(project):
    train(training_project(project, LAUNCH.replace("--output_dir out", "")))
    (project.path / "checkpoint").unlink()
    assert "identical" in succeeded(project.repro("replay", "last")).stdout
    assert not (project.path / "checkpoint").exists()
    assert "identical" in succeeded(project.repro("replay", "--in-place", "last")).stdout
    assert (project.path / "checkpoint").exists()


def test_a_folder_that_is_gone_is_named(project):
    train(training_project(project), env={"REPRO_HOME": project.home / "store"})
    shutil.rmtree(project.path)
    assert_refused(project.repro("replay", "last", cwd=project.home, env={"REPRO_HOME": "store"}), "not here", status=2)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("train.py --save ck --load ck/ --data ck/d", "train.py --save F/ck --load F/ck --data ck/d"),
        ("train.py --out o --best o/b.pt --resume o/c-5", "train.py --out F/o --best F/o/b.pt --resume o/c-5"),
        ("train.py --exp-dir=a/x --log_dir b/x", "train.py --exp-dir=F/x --log_dir F/1-x"),
        (
            "train.py --out o --logging_dir o/logs --save_steps 5",
            "train.py --out F/o --logging_dir F/o/logs --save_steps 5",
        ),
        ("-m verl.trainer.main_ppo a=1", "-m verl.trainer.main_ppo a=1 trainer.default_local_dir=F/checkpoints"),
    ],
)
def test_output_flags(tmp_path, before, after):
    launch = FreshOutput(Path(tmp_path, "fresh"))(Launch(("python", *before.split()), str(tmp_path)))
    assert " ".join(launch.argv[1:]).replace(f"{tmp_path}/fresh", "F") == after


def test_a_store_that_takes_no_output_is_named(project):
    train(training_project(project))
    project.write(".repro/outputs")
    assert_refused(project.repro("replay", "last"), "cannot make", "--output", status=2)

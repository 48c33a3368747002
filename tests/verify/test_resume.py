"""`repro verify --resume`."""

import shlex
import sys

import pytest

from repro.launch.job import job_of
from repro.plan import Launch
from repro.record.checkpoints import checkpoints_of
from repro.record.probe_report import ProbeReport
from repro.run.restart.resume_args import filled, with_resuming
from tests.support.project import assert_refused
from tests.support.protection import at_level
from tests.support.resumable import BY_EPOCH, HUGGING_FACE, HUGGING_FACE_FLAGS, LIGHTNING, OWN_LOOP, PLAIN
from tests.support.runs import listed, shown, verdict
from tests.support.tools import need_package, upstream
from tests.support.trainers import PYTHON, ranks

INIT = ("--resume", "--resume-args", "--init {checkpoint}")
PLAIN_RESUME = ("--resume", "--resume-args", "--resume {checkpoint}")


@pytest.fixture
def own_loop(project):
    need_package("torch"), project.write("train.py", OWN_LOOP)


@pytest.fixture
def plain(project):
    project.write("train.py", PLAIN)


@pytest.mark.cpu
@pytest.mark.usefixtures("own_loop")
def test_a_correct_resume_is_identical_also_from_a_save_in_the_background(project):
    found = verdict(project, *INIT, *PYTHON, "--dropout=0.1", "--stack=augment,background", "--steps=10")
    assert (found["verdict"], found["evidence"], found["status"], len(found["runs"])) == ("identical", "probe", 0, 3)
    assert found["resume"]["step"] + found["steps"] == 10
    assert len(listed(project)["runs"]) == 3 and not (project.path / "out").exists()


@pytest.mark.cpu
@pytest.mark.usefixtures("own_loop")
@pytest.mark.parametrize(
    ("flags", "cause", "told"),
    [
        ("--fault=head", "weights", ["for head.bias;"]),
        ("--fault=optimizer,schedule", "optimizer", ["for embed.weight", "learning rate at step 8 is 0.009"]),
        # It shows only in a resume from inside the second epoch.
        ("--fault=epoch", "data", ["step 7 loads 30, 11"]),
        ("--fault=numpy --stack=augment", "rng", ["NumPy's global generator"]),
        ("--fault=ignored", "weights", ["it trains from the initial ones"]),
    ],
    ids=lambda value: value if str(value).startswith("--") else "",
)
def test_what_was_not_restored_is_named(project, flags, cause, told):
    found = verdict(project, *INIT, *PYTHON, *flags.split())
    assert (found["status"], found["cause"], found["step"]) == (1, f"{cause}-not-restored", 7)
    assert [part in sentence for part, sentence in zip(told, found["causes"], strict=True)] == [True] * len(told)


@pytest.mark.cpu
@pytest.mark.usefixtures("own_loop")
def test_a_fault_of_one_rank_is_named_and_its_save_is_a_folder(project, next_port):
    found = verdict(project, *INIT, *ranks(2, next_port()), "--batch=4", "--dropout=0.1", "--fault=rng of rank 1")
    assert (found["cause"], found["first_difference"]) == ("rng-not-restored", {"rank": 1, "what": "rng", "name": None})
    assert found["resume"]["with"] == "--init step6"


@pytest.mark.cpu
@pytest.mark.parametrize(
    ("stack", "cause", "told"),
    [
        ("forgets", "rng", "set them before the loader's iterator is made"),
        ("augment", "rng", "NumPy's global generator and Python's `random` are in other states"),
        ("own,forgets", "data", "the sampler's own `generator` is in another state"),
        ("own,persistent", "rng", "`persistent_workers=True`"),
        ("repeats", "schedule", "it trains 3 steps more, which is one epoch; go on with the epoch after the saved one"),
    ],
    ids=lambda value: value.partition(" ")[0],
)
def test_the_advice_fits_a_resume_at_the_end_of_an_epoch(project, stack, cause, told):
    need_package("torch"), project.write("train.py", BY_EPOCH)
    found = verdict(project, *INIT, *PYTHON, stack)
    assert found["cause"] == f"{cause}-not-restored" and told in found["causes"][0]
    assert [point["step"] for point in shown(project)["metrics"]] == [1, 2, 3][stack != "repeats" :]


@pytest.mark.cpu
@pytest.mark.parametrize(
    ("stack", "cause", "told"),
    [("repeats,evaluates", "schedule", "one epoch"), ("accumulates", "data", "lacks the gradients of 1 batch from")],
)
def test_a_cause_is_named_before_its_effects(project, stack, cause, told):
    need_package("torch"), project.write("train.py", BY_EPOCH)
    found = verdict(project, *INIT, *PYTHON, stack)
    assert found["cause"] == f"{cause}-not-restored" and told in found["causes"][0]


@pytest.mark.cpu
def test_a_generator_that_only_deterministic_seeds_is_named_after_a_resume(project):
    need_package("torch"), project.write("train.py", BY_EPOCH)
    found = verdict(project, "--deterministic", *INIT, *PYTHON, "masks")
    assert found["cause"] == "unknown" and "makes a generator with no seed at train.py:21" in found["causes"][0]


@pytest.mark.cpu
@pytest.mark.parametrize(("version", "cause"), [("1.14.0", "data-not-restored"), ("1.15.0", None)])
def test_accelerates_real_bug_is_found_with_no_help(project, version, cause):
    project.write("train.py", HUGGING_FACE)
    env = {"PYTHONPATH": upstream(f"accelerate-{version}")}
    found = verdict(project, "--resume", *PYTHON, *HUGGING_FACE_FLAGS.split(), "--save_steps", "2", env=env)
    assert (found["status"], found["cause"]) == (int(bool(cause)), cause)
    assert found["resume"]["with"] == "--resume_from_checkpoint=checkpoint-6"


@pytest.mark.cpu
def test_a_flag_that_trls_own_parser_takes_and_the_script_drops_is_no_resume(project):
    source = HUGGING_FACE.replace("HfArgumentParser(", '__import__("trl").TrlParser(')
    project.write("train.py", source.replace("resume_from_checkpoint=args.resume_from_checkpoint", ""))
    words = [*PYTHON, *HUGGING_FACE_FLAGS.split(), "--save_steps", "2"]
    found = verdict(project, "--resume", *words, env={"PYTHONPATH": upstream("trl") / "site-packages"})
    assert (found["status"], found["resume"]["with"]) == (1, "--resume_from_checkpoint=checkpoint-6")


BY_A_FUNCTION = """
import click, torch, typer
from transformers import Trainer, TrainingArguments
class Model(torch.nn.Linear):
    def forward(self, x):
        return {{"loss": super().forward(x).square().mean()}}
def main(resume_from_checkpoint: str = ""):
    torch.manual_seed(0)
    settings = TrainingArguments("out", use_cpu=True, report_to="none", max_steps=6, save_steps=4)
    Trainer(Model(4, 1), settings, train_dataset=[{{"x": x}} for x in torch.randn(64, 4)]).train({passed})
{start}
"""


@pytest.mark.cpu
@pytest.mark.parametrize(
    ("start", "passed", "status", "way"),
    [
        ("typer.run(main)", "", 1, "--resume-from-checkpoint=checkpoint-4"),
        ("click.command(click.option('--resume_from_checkpoint')(main))()", "resume_from_checkpoint", 0, "--resume_"),
        ("click.command(click.option('--again', 'resume_from_checkpoint')(main))()", "", 0, "handed to"),
    ],
    ids=["dropped", "used", "under another name"],
)
def test_a_flag_that_is_an_argument_of_the_main_function_is_used(project, start, passed, status, way):
    need_package("transformers"), project.write("train.py", BY_A_FUNCTION.format(start=start, passed=passed))
    found = verdict(project, "--resume", *PYTHON)
    assert found["status"] == status and way in found["resume"]["with"]


@pytest.mark.cpu
def test_lightning_is_handed_its_checkpoint_and_does_not_restore_dropouts_generator(project):
    need_package("lightning"), project.write("train.py", LIGHTNING)
    found = verdict(project, "--resume", *PYTHON, "0.1", "1")
    assert (found["cause"], found["step"], "lightning's Trainer" in found["resume"]["with"]) == (
        "rng-not-restored",
        4,
        True,
    )


@pytest.mark.usefixtures("plain")
@pytest.mark.parametrize("level", ["overlay", "landlock", "partial"])
@pytest.mark.parametrize(
    ("options", "flags"),
    [(PLAIN_RESUME, ""), (("--resume",), "--fault auto"), (("--resume", "--resume-args=--resume out/step4.json"), "")],
    ids=["named", "by itself", "typed"],
)
def test_the_resumed_run_finds_the_killed_runs_files_and_none_of_the_users(project, level, options, flags):
    kept = [project.write(name, "precious") for name in ("out/step4.json", "out/latest.txt")]
    project.write("train.sh", f"{sys.executable} train.py --output_dir out {flags}")
    found = verdict(project, *options, "train.sh", **at_level(level))
    assert (found["verdict"], found["steps"], found["evidence"]) == ("identical", 8, "log")
    assert [path.read_text() for path in kept] == ["precious"] * 2


@pytest.mark.usefixtures("plain")
@pytest.mark.parametrize(
    ("options", "flags", "status", "cause", "told"),
    [
        (PLAIN_RESUME, ["--fault=speed"], 1, "unknown", "after the resume, the curves differ first at step 5"),
        (PLAIN_RESUME, ["--format={{'loss': {loss}}}"], 0, None, "steps 5 to 12"),
        (("--resume", "--resume-args", "--fault=none"), [], 1, "weights-not-restored", "starts over"),
        (("--resume",), [], 2, None, "say how it resumes, as in --resume-args"),
        (PLAIN_RESUME, ["--fault=unsaved"], 2, None, "does not save"),
        (PLAIN_RESUME, ["--fault=unseeded"], 1, "unseeded-python", "differs from itself with no resume"),
        (("--resume", "--resume-args", "--init {checkpoint}"), [], 2, None, "unrecognized arguments: --init"),
    ],
)
def test_with_no_framework_the_log_is_the_evidence(project, options, flags, status, cause, told):
    found = verdict(project, *options, *PYTHON, "--output_dir", "out", *flags)
    assert (found["status"], found["cause"]) == (status, cause) and told in found["message"]


@pytest.mark.usefixtures("plain")
def test_only_the_launch_that_saves_is_killed_and_asked_to_resume(project):
    check = "-c 'import sys; sys.exit(len(sys.argv) > 1)'"
    project.write(
        "train.sh", f"set -e\n{sys.executable} {check}\n{sys.executable} train.py --output_dir out | cat\nrm out/*"
    )
    assert verdict(project, *PLAIN_RESUME, "train.sh")["verdict"] == "identical"


@pytest.mark.parametrize(
    ("options", "told"),
    [
        (["--resume-args", "--x"], "are for --resume"),
        (["--resume", "--resume-args", "'open"], "cannot split it into words"),
        (["--resume", "--probe", "light"], "need more than --probe light"),
        (["--rtol", "0.1"], "--rtol is for --versus"),
        (["--versus", "true", "--rtol", "nan"], "not a number from 0 up"),
        (["--versus", " "], "needs a target"),
        (["--versus", "true", "--resume"], "not allowed with"),
    ],
)
def test_options_that_do_not_fit_are_refused(project, options, told):
    assert_refused(project.repro("verify", *options, "true"), told, status=2)


class Saved:
    def __init__(self, *saves):
        self.probe = ProbeReport(saves=[])
        for step, files in enumerate(saves, 1):
            states = [f"/{name}" for name in files if not name.endswith((".json", ".txt"))]
            sizes = {f"/{name}": 10 if "sample" in name else 1000 for name in files}
            save = {"launch": 1, "step": step, "number": 0, "is_in_background": False, "went_on": True}
            self.probe.saves.append({**save, "files": sizes, "states": states})


@pytest.mark.parametrize(
    ("saves", "places"),
    [
        ([["o/s4.pt", "o/latest.txt"]], [["/o/s4.pt"]]),
        ([["o/s4.pt", "o/last.pt", "o/best.pt"]], [["/o/s4.pt"]]),
        ([["o/best.pt"], ["o/last.pt", "o/best.pt"], ["o/sample.pt"]], [["/o/last.pt"]]),
        ([["o/s4.pt", "o/metrics.json"]], [["/o/s4.pt", "/o"]]),
        ([["o/4/w.pt", "o/4/state.json"]], [["/o/4", "/o/4/w.pt"]]),
        ([["o/4/w.pt", "o/4/deep/r0.pt", "o/latest.txt"]], [["/o/4", "/o/4/w.pt"]]),
        ([["o/4/__0_0.distcp"]], [["/o/4", "/o/4/__0_0.distcp"]]),
    ],
)
def test_a_checkpoint_is_the_file_or_the_folder_of_several(saves, places):
    assert [one.places() for one in checkpoints_of(Saved(*saves))] == places


@pytest.mark.parametrize(
    ("line", "checkpoint", "resumed"),
    [
        ("zipformer/train.py --start-epoch 1", "e/epoch-2.pt", "zipformer/train.py --start-epoch 3"),
        ("zipformer/train.py", "e/checkpoint-40.pt", "zipformer/train.py --start-batch 40"),
        ("pretrain_gpt.py --load a --finetune --no-load-rng --save b", "", "pretrain_gpt.py --load b --save b"),
        ("pretrain_gpt.py --load b --no-load-rng --save b", "", "pretrain_gpt.py --load b --no-load-rng --save b"),
        (
            "-m verl.trainer.main_ppo trainer.resume_mode=disable",
            "",
            "-m verl.trainer.main_ppo trainer.resume_mode=auto",
        ),
    ],
)
def test_a_known_trainer_is_asked_in_its_own_way(line, checkpoint, resumed):
    launch = Launch(("torchrun", *line.split()), "/", ())
    job = job_of(launch, {})
    assert shlex.join(with_resuming(launch, {}, job.family.resuming(job, checkpoint)).argv[1:]) == resumed


def test_a_checkpoints_name_stays_one_value():
    values = {"checkpoint": "/a b/epoch=0-step=4.ckpt"}
    assert filled("ckpt_path={checkpoint}", values) == "ckpt_path='/a b/epoch=0-step=4.ckpt'"
    assert filled("--init={checkpoint}", values) == "--init=/a b/epoch=0-step=4.ckpt"

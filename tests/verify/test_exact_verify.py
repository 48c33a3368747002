"""`verify` by the probe, by every logged number and by the saved weights; and the cause of a difference."""

import json

import pytest

from tests.support.project import succeeded
from tests.support.resumable import BY_EPOCH
from tests.support.runs import listed, shown, verdict
from tests.support.tools import need_package
from tests.support.trainers import LOOP, PYTHON, ranks

START = "import os, random, sys, time\nos.makedirs(sys.argv[2], exist_ok=True)\n"
TWO_STEPS = "print('step 1 loss 0.5\\nstep 2 loss 0.25')"


def of_plain(project, source, *options):
    project.write("train.py", START + source)
    return verdict(project, *options, *PYTHON, "--output_dir", "out")


def line_of(text):
    return f"train.py:{next(n for n, line in enumerate(LOOP.split(chr(10)), 1) if text in line)};"


@pytest.fixture
def loop(project):
    need_package("torch"), project.write("train.py", LOOP)


@pytest.mark.cpu
@pytest.mark.usefixtures("loop")
def test_a_quiet_trainer_is_judged_and_gets_a_golden(project):
    found = verdict(project, "--save", "golden.txt", *PYTHON)
    assert (found["verdict"], found["evidence"], found["steps"], found["cause"]) == ("identical", "probe", 4, None)
    succeeded(project.repro("export", "-o", "../first.zip", found["runs"][0]))
    curves = json.loads(project.repro("diff", "--format=json", "../first.zip", "last").stdout)["curves"]
    assert (curves["verdict"], curves["evidence"]) == ("identical", "probe")
    assert verdict(project, "--against", "golden.txt", "--steps", "2", *PYTHON, "--steps", "16")["steps"] == 2
    assert verdict(project, "--against", "golden.txt", *PYTHON, "--lr", "0.02")["step"] == 2


@pytest.mark.cpu
@pytest.mark.usefixtures("loop")
def test_the_first_step_rank_and_tensor_are_named(project, next_port):
    found = verdict(project, "--in-place", *ranks(2, next_port()), "--fault", "rank 1")
    assert (found["step"], found["first_difference"]) == (3, {"rank": 1, "what": "loss", "name": None})
    assert (found["cause"], found["status"]) == ("unknown", 1)


@pytest.mark.cpu
@pytest.mark.usefixtures("loop")
def test_a_difference_that_no_loss_shows_is_found(project):
    project.write(
        "train.py",
        LOOP.replace("    scaler.step(", "    net.head.bias.grad += (step == 3) * (time.time() % 1)\n    scaler.step("),
    )
    found = verdict(project, "--in-place", *PYTHON)
    assert (found["step"], found["difference"]) == (4, 0)
    assert found["first_difference"] == {"rank": 0, "what": "gradient", "name": "head.bias"}


@pytest.mark.cpu
@pytest.mark.usefixtures("loop")
@pytest.mark.parametrize(
    ("fault", "cause", "what", "told"),
    [
        ("numpy", "unseeded-numpy", "batch", f"{line_of('np.random.rand()')} call `np.random.seed(<its seed>)`"),
        ("dropout", "unseeded-torch", "rng", line_of("torch.seed()")),
        ("reseed", "unseeded-torch", "rng", f"differs between runs, first at {line_of('time.time_ns()')}"),
    ],
    ids=["numpy", "dropout", "reseed"],
)
def test_the_cause_in_a_torch_trainer(project, fault, cause, what, told):
    found = verdict(project, *PYTHON, "--fault", fault)
    assert (found["cause"], found["step"], found["first_difference"]["what"]) == (cause, 1, what)
    assert told in found["causes"][0] and len(listed(project)["runs"]) == 2


@pytest.mark.cpu
@pytest.mark.usefixtures("loop")
def test_a_varying_number_of_threads_is_the_cause(project):
    # The cache lasts from one run to the next.
    counting = "with open(os.path.expanduser('~/.cache/runs'), 'a') as file:\n    file.write('x'), file.flush()\n"
    counting += "    torch.set_num_threads(1 + file.tell() % 2)\n"
    counting += "xs += torch.stack([torch.randn(1 << 20).sum() for _ in range(8)]) % 1\nclass Rows"
    project.write("train.py", LOOP.replace("class Rows", counting))
    assert verdict(project, *PYTHON)["cause"] == "threads"


@pytest.mark.parametrize(
    ("value", "causes", "told"),
    [
        ("random.random()", ["unseeded-python"], "train.py:4;"),
        ("random.Random().random()", ["unseeded-generator"], "train.py:4;"),
        ("(own := random.Random()).seed(0) or (\nrandom.Random().random())", ["unseeded-generator"], "at train.py:5;"),
        (
            "random.Random().random() + (\nrandom.Random().random())",
            ["unseeded-generator"],
            "4, and also at train.py:5;",
        ),
        ("__import__('numpy').random.default_rng().random()", ["unseeded-generator"], "train.py:4;"),
        ("sum(i * int(n) for i, n in enumerate(set(map(str, range(99))))) / 7", ["hash-order"], "PYTHONHASHSEED"),
        ("random.random() + hash('a') % 9999", ["hash-order", "unseeded-python"], "PYTHONHASHSEED"),
        ("time.time() % 1", ["unknown"], "look for the clock"),
    ],
)
def test_the_cause_with_no_framework(project, value, causes, told):
    found = of_plain(project, f"for step in 1, 2:\n    print('step', step, 'loss', {value})")
    assert (found["cause"], len(found["causes"]), found["evidence"]) == (causes[0], len(causes), "log")
    assert told in found["causes"][0]


IN_A_WORKER = """import multiprocessing, numpy as np
np.random.seed(0)
def load(_):
    {}
with multiprocessing.get_context("fork").Pool(1) as pool:
    for step, loss in enumerate(pool.map(load, range(2))):
        print("step", step, "loss", loss)
"""


@pytest.mark.parametrize(
    ("line", "cause", "told"),
    [
        (
            "np.random.seed(time.time_ns() % 99991); return np.random.rand()",
            "numpy",
            "torch.initial_seed()",
        ),
        ("random.seed(); return random.random()", "python", "is seeded from the system, first at train.py:6"),
        ("return np.random.default_rng().random()", "generator", "[0, epoch, index]"),
        ("return np.random.default_rng(time.time_ns()).random()", "generator", "a seed that differs between runs"),
    ],
)
def test_a_cause_in_a_worker_gets_its_line_and_a_seed_that_does_not_repeat_the_numbers(project, line, cause, told):
    found = of_plain(project, IN_A_WORKER.format(line))
    assert found["cause"] == f"unseeded-{cause}" and told in found["causes"][0] and "train.py:6" in found["causes"][0]


@pytest.mark.cpu
def test_a_loaders_own_generator_with_no_fixed_seed(project):
    need_package("torch"), project.write("train.py", BY_EPOCH)
    found = verdict(project, *PYTHON, "own,unseeded")
    assert found["cause"] == "unseeded-generator" and "the loader's `generator` gets a seed" in found["causes"][0]


def test_the_folders_of_two_test_runs_are_no_difference(project):
    project.write("train.py", TWO_STEPS), project.write("base.yaml", "out_dir: runs\n")
    runs = verdict(project, *PYTHON, "--config", "base.yaml", "--log_dir", "logs")["runs"]
    assert succeeded(project.repro("diff", *runs)).stdout.startswith("No difference.")
    assert json.loads(project.repro("diff", "--format=json", *runs).stdout)["code"]["files"] == []
    assert "base.yaml" not in project.repro("runs").stdout


@pytest.mark.parametrize(
    ("source", "told"),
    [
        ("for i in range(5): print({'loss': 0.0, 'grad_norm': random.random(), 'epoch': i / 10})", "`grad_norm`"),
        (
            "for i in 1, 2: print(f'step {i} aux loss 0.0100 total loss {random.random():.6f}')",
            "step 1, in `total loss`",
        ),
        (f"{TWO_STEPS}; print('accuracy:', random.random())", "`accuracy`"),
        (f"{TWO_STEPS}; open(sys.argv[2] + '/model.bin', 'wb').write(random.randbytes(9))", "out/model.bin"),
        (f"{TWO_STEPS}; open('model.pt', 'wb').write(b'w' + random.randbytes(9))", "model.pt"),
    ],
)
def test_every_logged_number_and_saved_weight_counts(project, source, told):
    found = of_plain(project, source)
    assert (found["verdict"], found["cause"]) == ("differs", "unseeded-python") and told in found["message"]


def test_times_paths_and_ids_are_no_difference(project):
    noise = [
        "f'{time.strftime(\"%F %T\")}.{os.getpid()} step {i} loss 0.5 time {r()} | {r():.2f} it/s, took {r()}s'",
        "f'tokens_per_second: {r()}, mem {r()} GB, eta 0:01:{os.getpid() % 60:02}, pid {os.getpid()} {object()}'",
        "f'saved to {sys.argv[2]}/model-{r()}.pt in {r()}'",
    ]
    saving = "import pickle; pickle.dump(sys.argv, open(sys.argv[2] + '/model.pkl', 'wb'))"
    found = of_plain(project, f"r = random.random\nfor i in 1, 2: print({', '.join(noise)}, sep='\\n')\n{saving}")
    assert found["verdict"] == "identical" and "also in 2 logged results" in found["message"]
    assert "saved-files" in found["not_compared"]


def test_one_matching_line_is_not_enough_unless_the_weights_agree(project):
    found = of_plain(project, "print('step 1 loss 0.5')")
    assert (found["status"], "too little" in found["message"]) == (2, True)
    found = of_plain(project, "open(sys.argv[2] + '/model.bin', 'w').write('w')")
    assert (found["verdict"], found["evidence"]) == ("identical", "files")


def test_a_pattern_still_names_all_that_counts(project):
    found = of_plain(project, "print('L=0.5 other', random.random())", "--pattern", r"L=(\S+)")
    assert (found["verdict"], found["evidence"]) == ("identical", "log")


@pytest.mark.cpu
@pytest.mark.usefixtures("loop")
def test_a_smoke_run_of_any_trainer(project):
    project.write("train.py", f"open('kept.pt', 'w')\n{LOOP}"), project.write("kept.pt", "precious")
    told = succeeded(project.repro("run", "--smoke", *PYTHON, "--steps", "16")).stdout
    assert all(part in told for part in ("passed: 5 steps", "loss  ", "step time", "MiB"))
    assert (len(shown(project)["metrics"]), (project.path / "kept.pt").read_text()) == (5, "precious")
    assert "identical over 5 steps: each loss" in succeeded(project.repro("replay", "last")).stdout
    assert shown(project)["last_step"] == 5
    failed = project.repro("run", "--smoke", *PYTHON, "--lr", "1e30")
    assert failed.returncode == 1 and "smoke run failed: the loss is" in failed.stdout


@pytest.mark.parametrize(
    ("source", "status", "told"),
    [
        (
            "for i in range(1, 999): print('step', i, 'loss', 1 / i); time.sleep(0.05)",
            0,
            "passed: 5 steps, as the log",
        ),
        ("pass", 2, "not judged"),
        ("raise MemoryError('no room')", 1, "MemoryError: no room"),
    ],
)
def test_a_smoke_run_with_no_framework(project, source, status, told):
    project.write("train.py", START + source)
    done = project.repro("run", "--smoke", *PYTHON, "--output_dir", "out")
    assert (done.returncode, told in done.stdout) == (status, True) and not (project.path / "out").exists()


@pytest.mark.cpu
@pytest.mark.usefixtures("loop")
def test_steps_stops_all_ranks_after_the_last_step_and_ends_the_script(project, next_port):
    project.write("train.py", LOOP.replace("done()\nif", "    open(f'saved{step + 1}', 'w')\ndone()\nif"))
    project.write("train.sh", " ".join(map(str, ranks(2, next_port()))) + " --steps 16 | tee log\ntouch went-on")
    succeeded(project.repro("run", "--steps", "3", "train.sh"))
    assert sorted(path.name for path in project.path.glob("[sw]*")) == ["saved1", "saved2", "saved3"]
    assert (shown(project)["status"], shown(project)["last_step"]) == ("stopped", 3)

import shlex

import pytest

from repro.diff.plans import compare
from repro.plan import EnvChange, Launch, Plan


def plan(*commands, env=(), workdir="/w"):
    return Plan("t", tuple(Launch(tuple(shlex.split(command)), workdir, env) for command in commands), workdir=workdir)


def lines(a, b):
    return list(map(str, compare(a, b)))


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("python t.py --a 1 --b 2 --on", "python t.py --on --b=2 --a=1"),
        ("torchrun --standalone --nproc_per_node 2 t.py", "torchrun --nproc-per-node=2 --standalone t.py"),
        ("python -m t a.b=1 +c=2", "python -m t +c=2 a.b=0 a.b=1"),
        ("python t.py --bf16 a=1 b=2", "python t.py --bf16 b=2 a=1"),
        ("python t.py -o a=1 -o b=2", "python t.py -o b=2 -o a=1"),
        ("python t.py --lr 1e-5 --x -1", "python t.py --x=-1 --lr 0.00001"),
        ("swift sft --plugin p.py --a 1", "swift sft --a 1 --plugin p.py"),
        ("python t.py --d /w/x//../data", "python t.py --d /w/data"),
        ("python -m torch.distributed.run --a 1 --b 2 t.py", "python -m torch.distributed.run --b 2 --a 1 t.py"),
    ],
)
def test_no_difference(a, b):
    assert lines(plan(a), plan(b)) == []


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ("python t.py --lr 1e-5 --b 2", "python t.py --b 2 --lr=2e-5", ["--lr: 1e-5 -> 2e-5"]),
        ("python -m t optim.lr=1 b=2", "python -m t b=2 optim.lr=3", ["optim.lr: 1 -> 3"]),
        ("python t.py --on", "python t.py", ["--on: (present) -> (absent)"]),
        ("python t.py --a ''", "python t.py --a", ["--a: '' -> (present)"]),
        ("python t.py --a 'x y'", "python t.py --a x y", ["--a: 'x y' -> x y"]),
        ("python t.py --n 1", "python t.py --n 1.0", ["--n: 1 -> 1.0"]),
        ("python t.py --v 1.10", "python t.py --v 1.1", ["--v: 1.10 -> 1.1"]),
        ("python t.py --x --no-x", "python t.py --no-x --x", ["last of --x and --no-x: --no-x -> --x"]),
        ("python t.py a=1", "python t.py +a=1", ["a: 1 -> 1 (as +a)"]),
        ("python t.py --a 1 --a 2", "python t.py --a 2 --a 1", ["--a: 1, then 2 -> 2, then 1"]),
        ("python t.py x y", "python t.py y x", ["arguments: x y -> y x"]),
        ("python a.py trainer=x", "python b.py trainer=y", ["trainer: a.py -> b.py", "trainer (key): x -> y"]),
        ("torchrun --log_dir x.py t.py", "torchrun --log_dir y.py t.py", ["torchrun --log-dir: x.py -> y.py"]),
        ("srun bash -c 'python t.py --a 1 | tee l'", "srun bash -c 'python t.py --a 2 | tee l'", ["--a: 1 -> 2"]),
        ("python a.py", "python b.py", ["trainer: a.py -> b.py"]),
        ("python t.py --a_b 1", "python t.py --a-b 1", ["--a_b: 1 -> (absent)", "--a-b: (absent) -> 1"]),
        (
            "torchrun --port 1 t.py",
            "torchrun t.py --port 1",
            ["torchrun --port: 1 -> (absent)", "--port: (absent) -> 1"],
        ),
        ("swift sft --dataset a b", "swift sft --dataset a", ["--dataset: a b -> a"]),
    ],
)
def test_one_line_for_each_difference(a, b, expected):
    assert lines(plan(a), plan(b)) == expected


def test_variables_by_name():
    a = plan(
        "python t.py", env=(EnvChange("set", "A", "1"), EnvChange("prepend", "PATH", "/x"), EnvChange("unset", "B"))
    )
    b = plan(
        "python t.py", env=(EnvChange("prepend", "PATH", "/x"), EnvChange("set", "A", "0"), EnvChange("set", "A", "2"))
    )
    assert lines(a, b) == ["env A: 1 -> 2", "env B: (unset) -> (absent)"]


def test_checkouts_in_different_places_agree():
    assert (
        lines(plan("python /a/t.py --d=/a/d /ab", workdir="/a"), plan("python /b/t.py --d=/b/d /ab", workdir="/b"))
        == []
    )


def test_an_added_launch_does_not_shift_the_others():
    a, b = plan("python a.py", "python b.py --n 1"), plan("python new.py", "python a.py", "python b.py --n 2")
    assert lines(a, b) == ["launch 1: command: (absent) -> python new.py", "launch 3: --n: 1 -> 2"]

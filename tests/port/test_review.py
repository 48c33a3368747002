"""What a reviewer reads in a port."""

import re

import pytest

from repro.port.translation import translate
from repro.trace.programs import LAUNCHERS
from tests.support.porting import argv_of, ported
from tests.support.project import LEGACY

LONG = "--output_dir some/folder/that/is/long/enough/to/break/the/line"


def translated(script):
    return translate(script.encode(), "train.sh", LAUNCHERS, ())


def tables_of(script):
    tables = re.findall(r"(?s)Flags\(\s*\{(.*?)\}\s*\)", translated(script).text)
    return [re.findall(r'"(-[\w-]+)": ', table) for table in tables]


@pytest.mark.parametrize(
    "start",
    [
        "torchrun --nnodes 1 --standalone train.py",
        "torchrun --nnodes 1 --standalone $TRAINER",
        "torchrun --nnodes 1 --standalone -m pkg.train",
        "python -u -m torch.distributed.run --nnodes 1 --standalone train.py",
    ],
)
def test_the_launchers_flags_stand_apart_from_the_trainers(start):
    assert tables_of(f"{start} --lr 1 {LONG}") == [["--nnodes", "--standalone"], ["--lr", "--output_dir"]]


def test_a_flag_stays_beside_its_value():
    line = f"python t.py --lr $1 --data a b --tag x --tag y --bf16 $EXTRA_ARGS --fp8 --seed=$SEED {LONG}"
    text = translated(line).text
    for pair in ('"--lr": split(script.argument(1))', '"--data": Words(["a", "b"])', '"--tag": "x"', '"--tag": "y"'):
        assert pair in text
    assert '"--bf16": None' in text and '"--fp8": split' not in text and '"--output_dir": "some' in text


@pytest.mark.parametrize(
    "lines",
    [
        "X=0\nfor a in 1 2; do X=$((X + 1)); done",
        'X=""\nif [ $LR = 2 ]; then X=--fast; fi',
        "X=a\nX=b",
        "X='\\033[31m'",
        "_X=1\nX=$_X",
        ". ./parse_options.sh\nX=1",
    ],
)
def test_an_internal_variable_is_no_option(lines):
    assert [setting.variable for setting in translated(f"LR=1\n{lines}\npython t.py $LR $X").settings] == ["LR"]


@pytest.mark.usefixtures("sandbox")
def test_our_helpers_are_called_in_python(project):
    project.write("a.yaml", 'lr: 0.1 # rate\nname: "x"\n')
    script = f"""
        file=a.yaml
        . {LEGACY}/shared/parse_options.sh "$@"
        source {LEGACY}/shared/pglbox_util.sh
        python t.py --lr $(parse_yaml2 $file lr) --name `parse_yaml2 "$file" name`
    """
    text = ported(project, script)
    assert 'script.parse_yaml2(options.file, "lr")' in text and "script.source" not in text
    assert argv_of(project) == "python t.py --lr 0.1 --name x"

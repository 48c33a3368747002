"""Scripts made of the covered constructs port, and so pass the proof against real bash."""

import subprocess
import sys

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from repro.port.porting import port
from repro.trace.setup import Setup

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("sandbox")]
START = 'N=3\nM=-7\nS=a/b.c\nON=true\nE=""\nW="x  y"\nD=${D:-5}\nLIST=(p "q r")\nV=v\nK=1\n'
FUNCTIONS = """
count() { local V=${1:-none}; K=$((K + 1)); python f.py "$V" $K $#; }
keep() { echo "$*" >> kept; }
echo start > kept
"""
numbers = st.recursive(
    st.sampled_from(["N", "$M", "${D}", "K", "2", "10"]),
    lambda inner: st.one_of(
        st.builds("{} {} {}".format, inner, st.sampled_from("+-*"), inner),
        st.builds("({}) {} {}".format, inner, st.sampled_from("/%"), st.sampled_from(["N", "M", "4"])),
    ),
    max_leaves=4,
)
EXPANSIONS = "$N ${S} $ON $E $W $V $K $HOME $1 ${2:-two} ${E:-$N} ${S:+on} ${S%.*} ${S##*/} ${S//b/z} ${#S} ${S:1:2}"
COMMANDS = ["$(basename $S)", "`echo $S | tr a z`", "$(date +%Y)", "${LIST[1]}", "$(pwd)", "${U-u}", "${S+s}"]
expansions = st.one_of(st.sampled_from([*EXPANSIONS.split(), *COMMANDS]), numbers.map("$(( {} ))".format))
words = st.one_of(
    st.sampled_from(["--a", "--b", "1e-5", "007", "'it''s {x}'", r"a\ b", '"\\"$N\\" \\\\"', "~/x", "k=~/x", '""']),
    st.sampled_from(['"$@"', '"${LIST[@]}"', "${LIST[@]}", "$ARGS"]),
    st.builds(str.format, st.sampled_from(["{}", '"{}"', "k.a={}", '"a {}/b"', "--c={}"]), expansions),
)
tests = st.one_of(
    st.builds("[ $N {} $K ]".format, st.sampled_from(["-eq", "-lt", "-ge", "!="])),
    st.builds('[ {} "{}" ]'.format, st.sampled_from(["-z", "-n", "! -z", "x ="]), expansions),
    st.sampled_from(["$ON", "[[ $S == a* ]]", "[ $E != x ]", '[ "$ON" = true -a $# -gt 0 ]', '[ "$1" -gt 1 ]']),
    numbers.map("(( {} > 3 ))".format),
    st.sampled_from(["grep -q 3 kept", "[ -f kept ]"]),
)
simple = st.one_of(
    st.builds('{}="{}"'.format, st.sampled_from(["V", "export X", "V+"]), expansions),
    numbers.map("K=$(( {} ))".format),
    st.builds('ARGS="$ARGS --d {}"'.format, expansions),
    words.map("LIST+=({})".format),
    words.map("count {}".format),
    st.sampled_from(["((K++))", 'IFS=/ read -r V R <<< "$S"', "eval \"python e.py '$S b' $N\"", "V=$(tail -1 kept)"]),
    expansions.map('keep "{}"'.format),
    st.lists(words, max_size=5).map(lambda some: f"Y=$V torchrun t.py {' '.join(some)}"),
)
statements = st.recursive(
    simple,
    lambda inner: st.one_of(
        st.builds("if {}; then\n{}\nelif {}; then\n{}\nfi".format, tests, inner, tests, inner),
        st.builds("if {} && {}; then\n{}\nelse\n{}\nfi".format, tests, tests, inner, inner),
        st.builds("{} || {}".format, tests, simple),
        st.builds("(\n{}\n{}\n)".format, simple, simple),
        numbers.map("{{ K=$(( {} )); export X=$K; python j.py $K; }} &\npython k.py $K\nwait".format),
        st.builds("for V in a $W; do\n{}\ndone".format, inner),
        st.builds('case "$S" in\nb | *.c)\n{}\n;;\n*)\n{}\n;;\nesac'.format, inner, inner),
    ),
    max_leaves=4,
)


# Each example is a dozen traces, so a failing one is not shrunk.
@settings(max_examples=settings().max_examples // 7, phases=[Phase.generate])
@given(st.lists(statements, min_size=2, max_size=5), st.lists(words, min_size=3, max_size=8))
def test_generated_scripts_launch_the_same(tmp_path_factory, body, last):
    folder = tmp_path_factory.mktemp("port")
    lines = [START, FUNCTIONS, 'ARGS="--e 1 --f $N"', *body, f"python t.py {' '.join(last)} $K"]
    (folder / "train.sh").write_text("\n".join(lines))
    made = port(Setup("train.sh", (), folder, {"PATH": "/usr/bin:/bin", "HOME": "/home/user"}))
    assert made.launches
    lint = [sys.executable, "-m", "ruff", "check", "--isolated", "--select", "E4,E7,E9,F", "-"]
    assert subprocess.run(lint, input=made.translation.text, text=True).returncode == 0

"""Scripts that parse their own flags."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from repro.compat.getopts import getopts
from repro.port.porting import Refusal
from tests.support.porting import argv_of, mistranslate, planned, port_of, ported
from tests.support.project import launches

pytestmark = pytest.mark.usefixtures("sandbox")
LAUNCH = 'python t.py "$name" "$fast" "$@"'
SCRIPTS = {
    "getopt": """
        options=$(getopt -o n:f --long name:,fast -- "$@")
        if [ $? -ne 0 ]; then echo "bad flags"; exit 1; fi
        eval set -- "$options"
        while true; do
          case $1 in
            -n | --name) shift; name=$1; shift ;;
            -f | --fast) fast=yes; shift ;;
            --) shift; break ;;
          esac
        done
        """,
    "getopts": """
        OPTIND=1
        while getopts ":n:f" flag; do
          case $flag in
            n) name=$OPTARG ;;
            f) fast=yes ;;
            \\?) echo "no flag -$OPTARG"; exit 1 ;;
            :) name="none for $OPTARG" ;;
          esac
        done
        shift $((OPTIND - 1))
        """,
    "set": """
        rest=()
        while [ $# -gt 0 ]; do
          case $1 in
            -n) name=$2; shift 2 ;;
            -f) fast=yes; shift ;;
            *) rest+=("$1"); shift ;;
          esac
        done
        set -- "${rest[@]}"
        """,
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_the_flags_work_as_in_bash(project, name):
    ported(project, SCRIPTS[name] + LAUNCH)
    project.program("python", "import sys; print(sys.argv[1:])")
    for words in (["-f", "-n", "it's $(touch x)", "a b"], ["-fnx", "--", "-f"], ["last", "-f"]):
        argv = launches(planned(project, "--", *words))[0]["argv"]
        assert f"{argv[1:]}\n" == project.run("bash", "train.sh", *words).stdout
    assert not (project.path / "x").exists()


@pytest.mark.parametrize("name", SCRIPTS)
def test_the_proof_tries_each_flag(project, monkeypatch, name):
    mistranslate(monkeypatch, '"yes"', '"no"')
    with pytest.raises(Refusal, match="the proof fails with the script's -f"):
        port_of(project, SCRIPTS[name] + LAUNCH)


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.sampled_from(["a:b", ":a:b", "ab:", ":"]), st.lists(st.text("-ab:x", max_size=4), max_size=4))
def test_getopts_is_that_of_bash(letters, words):
    text = f'while getopts {letters} f; do echo "$f $OPTARG $OPTIND"; done'
    printed = subprocess.run(["bash", "-c", f"{text}; echo $OPTIND", "bash", *words], capture_output=True, text=True)
    found, end = getopts(letters, words)
    assert [*(" ".join(map(str, one)) for one in found), str(end)] == printed.stdout.splitlines()


def test_an_option_does_not_take_the_name_of_the_scripts_flag(project):
    script = """
        MODEL_NAME=${MODEL_NAME:-base}
        while [ $# -gt 0 ]; do
          case $1 in -m | --model_name) MODEL_NAME=/models/$2; shift 2 ;; esac
        done
        python t.py $MODEL_NAME
    """
    ported(project, script)
    assert argv_of(project, "--model_name", "7b") == "python t.py /models/7b"
    assert argv_of(project, "--set-model-name", "7b") == "python t.py 7b"

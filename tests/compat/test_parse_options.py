import json
import os
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from repro.compat.parse_options import OptionsExit, parse_options
from repro.compat.sourcing import source
from repro.errors import ReproError
from tests.support.project import DATA, LEGACY

RECORDED = json.loads((DATA / "parse_options.json").read_text())
DEFAULTS = dict(line.split("=") for line in RECORDED["declaration"].splitlines())
WATCHED = [*DEFAULTS, "config", "extra", "MYENV", "name"]
FILES = {**RECORDED["files"], "windows.conf": '\ufeffstage=8\r\nexp_dir="a b"\r\n', "declare.conf": "declare stage=4\n"}
PATH = {"PATH": os.defpath}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("options")
    for name, content in FILES.items():
        (path / name).write_bytes(content.encode())
    return path


def ended(status, stdout="", stderr=""):
    return {"exit_code": status, "stdout": stdout, "stderr": stderr, "variables": None, "positional": None}


def parsed(positional=(), **changed):
    return {**ended(0), "variables": {**DEFAULTS, **changed}, "positional": list(positional)}


def by_bash(folder, argv, extra="", env=None):
    script = f"""set -eu
{RECORDED["declaration"]}{extra}
. '{LEGACY}/shared/parse_options.sh'
printf '\\0'
for watched in {" ".join(WATCHED)}; do [ -z "${{!watched+x}}" ] || printf '%s=%s\\0' $watched "${{!watched}}"; done
printf '\\0'
[ $# = 0 ] || printf '+%s\\0' "$@"
"""
    done = subprocess.run(
        ["bash", "-c", script, "./run.sh", *argv],
        cwd=folder,
        env={**PATH, **(env or {})},
        capture_output=True,
        timeout=60,
    )
    printed, reached_end, report = done.stdout.decode().partition("\0")
    result = ended(done.returncode, printed, done.stderr.decode())
    if reached_end:
        variables, _, positional = report.partition("\0\0")
        result["variables"] = dict(pair.split("=", 1) for pair in variables.split("\0"))
        result["positional"] = [word[1:] for word in positional.split("\0")[:-1]]
    return result


def by_python(folder, argv, extra="", env=None):
    declared = dict(DEFAULTS)
    if extra:
        (folder / "extra.sh").write_text(extra)
        declared.update(source(folder / "extra.sh", PATH, folder).variables)
    try:
        result = parse_options(argv, declared, {**PATH, **(env or {})}, folder)
    except OptionsExit as stop:
        return ended(stop.status, **{stop.stream: f"./run.sh: {stop}\n" if stop.status else f"{stop}\n"})
    except ReproError as failed_config:
        return ended(failed_config.status)
    return parsed(
        result.positional,
        **{name: value for name, value in {**(env or {}), **result.variables}.items() if name in WATCHED},
    )


# Where ours differs from the original in more than keeping the value as typed.
OURS = {
    "equals": parsed(stage="3"),
    "equals_unknown": ended(1, stderr="./run.sh: invalid option --nope\n"),
    "missing_value": ended(1, stderr="./run.sh: option --stage needs a value\n"),
    "double_dash": parsed(),
    "double_dash_then_args": parsed(["a"], stage="1"),
    "dotted_name": ended(1, stderr="./run.sh: invalid option --a.b\n"),
    "numeric_name": ended(1, stderr="./run.sh: invalid option --1\n"),
    "config_no_value": ended(1, stderr="./run.sh: option --config needs a value\n"),
    "config_empty": ended(1, stdout="./run.sh: missing config ''\n"),
    "config_equals": parsed(stage="5", exp_dir="from_a", config="a.conf"),
    "config_path_space": parsed(stage="7", config="my conf"),
    "internal_name_accepted": ended(1, stderr="./run.sh: invalid option --name\n"),
    "user_name_clobbered": parsed(stage="1", name="mine"),
    "user_name_then_option": parsed(stage="1", name="x"),
}
both = pytest.mark.parametrize("parser", [by_bash, by_python])


@both
@pytest.mark.parametrize("case", RECORDED["cases"], ids=lambda case: case["id"])
def test_recorded_case(folder, parser, case):
    argv = case["argv"]
    if case.get("ours_differs") == "the value is kept exactly as typed":
        expected = parsed(
            **{flag[2:].replace("-", "_"): value for flag, value in zip(argv[::2], argv[1::2], strict=True)}
        )
    else:
        expected = OURS[case["id"]] if "ours_differs" in case else case["original"]
    assert parser(folder, argv, case["extra_declaration"], case["env"]) == expected


@both
def test_config_saved_on_windows(folder, parser):
    assert parser(folder, ["--config", "windows.conf"]) == parsed(stage="8", exp_dir="a b", config="windows.conf")


@pytest.mark.parametrize(
    ("extra", "flag"),
    [
        ("declare -i count=0", "--count"),
        ("", "--OPTIND"),
        ("", "--RANDOM"),
        ("", "--PS4"),
        ("readonly fixed=1", "--fixed"),
    ],
)
def test_variables_that_bash_would_evaluate_refuse_code(folder, extra, flag):
    result = by_bash(folder, [flag, "x[$(touch ran)]"], extra)
    assert result["exit_code"] == 1
    assert flag in result["stderr"]
    assert not (folder / "ran").exists()


def test_option_names_are_not_evaluated(folder):
    assert by_bash(folder, ["--stage[$(touch ran)]", "1"])["exit_code"] == 1
    assert not (folder / "ran").exists()


def test_bash_parser_leaves_no_name_behind(folder):
    script = f". '{LEGACY}/shared/parse_options.sh'; compgen -v _po_; compgen -A function; echo done"
    done = subprocess.run(["bash", "-c", script, "-", "--config", "a.conf"], cwd=folder, env=PATH, capture_output=True)
    assert done.stdout == b"done\n"


flags = st.sampled_from(["--stage", "--exp-dir", "--exp_dir", "--use-gpu", "--cmd", "--extra", "--MYENV", "--config"])
values = st.sampled_from(["true", "false", "", *FILES]) | st.text("ab /$`\"'\\*=-;\n()é", max_size=8)
oddities = st.sampled_from(["--", "-h", "--nope", "--=", "--é", "-"]) | values | flags
chunks = (
    st.tuples(flags, values) | st.builds(lambda flag, value: (f"{flag}={value}",), flags, values) | st.tuples(oddities)
)


@given(st.lists(chunks, max_size=4))
def test_twins_agree(folder, chunks):
    argv = [word for chunk in chunks for word in chunk]
    assert by_bash(folder, argv, env={"MYENV": "old"}) == by_python(folder, argv, env={"MYENV": "old"})

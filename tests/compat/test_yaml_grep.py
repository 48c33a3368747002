import json
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from repro.compat.yaml_grep import parse_yaml2
from tests.support.project import DATA, LEGACY

CASES = json.loads((DATA / "parse_yaml2.json").read_text())["cases"]


def helper(*argv):
    script = f"set -euo pipefail; . '{LEGACY}/shared/pglbox_util.sh'; \"$@\""
    return subprocess.run(["bash", "-c", script, "-", *argv], capture_output=True)


def by_bash(folder, text, key):
    (folder / "my config.yaml").write_bytes(text.encode())
    done = helper("parse_yaml2", folder / "my config.yaml", key)
    assert (done.returncode, done.stderr) == (0, b"")
    return done.stdout.decode()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_recorded_case(tmp_path, case):
    assert parse_yaml2(case["yaml"], case["key"]) == case["stdout"]
    assert by_bash(tmp_path, case["yaml"], case["key"]) == case["stdout"]


lines = st.tuples(st.sampled_from(["k", "k2", " k", "#k", "kxa", "k+", ""]), st.text("kv: \t#\"'\r\\*$é", max_size=10))


@given(
    st.lists(lines.map("".join), max_size=5).map("\n".join), st.sampled_from(["k", "k2", "k.a", "k+", "k[0-9]", "kx*"])
)
def test_twins_agree(tmp_path, text, key):
    assert by_bash(tmp_path, text, key) == parse_yaml2(text, key)


def test_a_missing_file_is_named(tmp_path):
    done = helper("parse_yaml2", tmp_path / "absent.yaml", "k")
    assert (done.returncode, done.stdout) == (0, b"")
    assert b"absent.yaml" in done.stderr


def test_modify_yaml_keeps_the_value_as_text(tmp_path):
    (tmp_path / "c.yaml").write_text("k: old # note\nk2: kept\n")
    helper("modify_yaml", tmp_path / "c.yaml", "k", "a|b&$(id)")
    assert (tmp_path / "c.yaml").read_text() == "k: a|b&$(id)\nk2: kept\n"


@pytest.mark.parametrize(
    ("name", "level", "status"), [("info_log", "INFO", 0), ("warn_log", "WARN", 0), ("fatal_log_and_exit", "FATAL", 1)]
)
def test_log_helpers_of_the_download_script(name, level, status):
    done = helper(name, "a b")
    assert done.stdout.decode().endswith(f": {level}:  a b\n")
    assert done.returncode == status

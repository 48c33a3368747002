import os

import pytest

from repro.compat import sourcing
from repro.errors import ReproError
from repro.plan import EnvChange

BASE = {"PATH": os.defpath, "GONE": "1", "KEPT": "a\nb"}


def source(tmp_path, text):
    (tmp_path / "env.sh").write_bytes(text.encode())
    return sourcing.source(tmp_path / "env.sh", BASE, tmp_path)


def test_changes_are_operations(tmp_path):
    result = source(tmp_path, 'export PATH=/x:$PATH PYTHONPATH=/y:$PYTHONPATH A="1\n2"; unset GONE; plain=1; cd /')
    assert set(result.env_changes) == {
        EnvChange("prepend", "PATH", "/x"),
        EnvChange("prepend", "PYTHONPATH", "/y:"),
        EnvChange("set", "A", "1\n2"),
        EnvChange("unset", "GONE"),
    }
    assert result.variables["plain"] == "1"


def test_a_script_finds_its_own_folder(tmp_path):
    assert source(tmp_path, 'here=$(dirname "${BASH_SOURCE[0]}")').variables == {"here": str(tmp_path)}


def test_shell_settings_and_output_do_not_disturb_the_report(tmp_path, capfd):
    result = source(tmp_path, "set -euf; IFS=x; echo hello; exec 3>/dev/null 4>/dev/null; export A=1")
    assert result.env_changes == (EnvChange("set", "A", "1"),)
    assert capfd.readouterr() == ("", "hello\n")


@pytest.mark.parametrize(
    ("text", "cause"),
    [("exit 3", "status 3"), ("a\0b", "UTF-8"), ("#" * 2**21, "1 MiB")],
    ids=["exit", "binary", "huge"],
)
def test_unusable_scripts_are_named(tmp_path, text, cause):
    with pytest.raises(ReproError, match=rf"env\.sh.*{cause}"):
        source(tmp_path, text)


def test_a_hanging_script_is_ended(tmp_path, monkeypatch):
    monkeypatch.setattr(sourcing, "TIME_LIMIT_SECONDS", 0.2)
    with pytest.raises(ReproError, match="did not finish"):
        source(tmp_path, "sleep 600")

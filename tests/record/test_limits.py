"""A record keeps to its share of the disk, and says what that has cost."""

import json
import random
import re
import sys
from pathlib import Path

import pytest

from repro.run.recording import log_file
from repro.run.recording.log_file import LogFile
from tests.support.project import assert_refused, succeeded
from tests.support.runs import shown, stored
from tests.support.tools import need

CHATTY = """
import sys
for step in range(1, 20_001):
    loss = 0.5 if step == 10_000 and "odd" in sys.argv else 1 / step
    print(f"step {step} loss {loss:.6f}", "." * 200)
"""
RUN = "repro run python train.py > /dev/null"


def on_a_small_disk(project, script, megabytes=16):
    """Run a script in a copy of the project that lies on a disk of its own. Its store is then copied back."""
    need(project.run("unshare", "-Urm", "true").returncode == 0, "this kernel gives no mount namespace")
    project.env["PATH"] = f"{Path(sys.executable).parent}:{project.env['PATH']}"
    (project.home / "disk").mkdir()
    setup = f"mount -t tmpfs -o size={megabytes}m t ../disk && cp -r . ../disk && cd ../disk"
    after = f"status=$?; cp -r .repro {project.path}; exit $status"
    return project.run("unshare", "-Urm", "bash", "-c", f"{setup} && ({script}); {after}")


@pytest.mark.parametrize("seed", range(20))
def test_a_cut_log_keeps_its_ends_its_offsets_and_its_times(tmp_path, monkeypatch, seed):
    draw, clock, room = random.Random(seed), [0], 200_000
    monkeypatch.setattr(log_file, "room_in", lambda folder, taken: room)
    monkeypatch.setattr(log_file.time, "time", lambda: clock[0])
    log, positions, whole = LogFile(tmp_path, 0o600, pytest.fail), {}, b""
    for clock[0] in range(1, 3000):
        positions[clock[0]] = log.size
        log.write(line := b"<%d> %s\n" % (clock[0], b"." * draw.choice([20, 20, 100, 900])))
        whole += line
        if draw.random() < 0.01:
            room = draw.choice([10_000, 50_000, 200_000])
            log.beat()
            assert (tmp_path / "log.txt").stat().st_size <= room
    log.close()
    text, cut = (tmp_path / "log.txt").read_bytes(), log.cut
    notice = b"\nrepro: the log is cut here, and %d bytes are left out\n" % cut.bytes
    assert text == whole[: cut.offset] + notice + whole[cut.offset + cut.bytes :]
    offsets = {int(match[1]): match.start() for match in re.finditer(rb"<(\d+)>", text)}
    assert {1, 2999} <= offsets.keys()
    assert {number: log.offset_of(positions[number]) for number in offsets} == offsets
    times = {int(float(time)): int(offset) for offset, time in map(str.split, (tmp_path / "log.times").open())}
    assert times.items() >= offsets.items() and list(times.values()) == sorted(times.values())


def test_a_log_is_bounded_on_a_large_disk_too(tmp_path, monkeypatch):
    monkeypatch.setattr(log_file, "LIMIT_BYTES", 100_000)
    log = LogFile(tmp_path, 0o600, pytest.fail)
    log.write(b"first" + b"." * 1_000_000 + b"last")
    assert (tmp_path / "log.txt").stat().st_size < 120_000
    log.close()
    assert re.fullmatch(rb"(?s)first.*left out.*last", (tmp_path / "log.txt").read_bytes())


def test_a_job_that_nearly_fills_its_disk_still_fits(project):
    project.write("train.py", CHATTY + "open('model.pt', 'wb').write(bytes(13 << 20))")
    for number in range(20):
        project.write(f"table{number}.py", f"# {random.Random(number).randbytes(50_000).hex(' ', 2)}")
    done = succeeded(on_a_small_disk(project, RUN))
    assert done.stderr.count("warning") == 1
    details = shown(project)
    assert details["incomplete"] and (details["metrics"][0]["step"], details["last_step"]) == (1, 20_000)
    assert "bytes are left out" in project.repro("show", "--log").stdout
    assert "found no room" in succeeded(project.repro("restore", "last", "../then")).stderr
    assert (project.home / "then/train.py").exists()


@pytest.mark.parametrize("spoil", ["cat /dev/zero > full 2> /dev/null", "mount -o remount,ro,bind ."])
def test_a_full_or_read_only_store_costs_one_line(project, spoil):
    project.write("train.py", "print('trained')")
    done = succeeded(on_a_small_disk(project, f"mkdir .repro; {spoil}; repro run python train.py"))
    assert done.stdout == "trained\n" and done.stderr.count("warning") == 1 and "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("options", "status", "told"),
    [("", 2, "is cut after"), ("--save ../golden", 2, "is cut after"), ("--steps 5", 0, "identical over 5 steps")],
)
def test_a_verdict_claims_no_step_that_was_cut(project, options, status, told):
    project.write("train.py", CHATTY)
    done = on_a_small_disk(project, f"repro verify {options} python train.py 2> /dev/null")
    assert_refused(done, told, status=status)


def test_a_diff_claims_no_step_that_was_cut(project):
    project.write("train.py", CHATTY)
    succeeded(on_a_small_disk(project, f"{RUN} && {RUN} odd"))
    curves = json.loads(project.repro("diff", "--format=json", "last~1", "last").stdout)["curves"]
    assert curves["verdict"] == "incomparable" and 0 < curves["steps"] < 10_000


@pytest.mark.parametrize("filler", ["print('\\r 5%|#| 1/9' * 50)", "print(('.' * 99 + '\\n') * 20_000)"])
def test_each_launch_is_found_in_a_folded_or_cut_log(project, filler):
    project.write("first.py", f"print('one'); {filler}"), project.write("second.py", "print('two')")
    project.write("train.sh", "python first.py; python second.py")
    succeeded(on_a_small_disk(project, "repro run train.sh > /dev/null"))
    launches, log = json.loads(stored(project, "launches.json").read_text())["launches"], stored(project, "log.txt")
    assert [log.read_bytes()[launch["log_offset"] :][:3] for launch in launches] == [b"one", b"two"]


CONFIGS = {
    "large.yaml": "a: 1\n" * 300_000,
    "deep.json": '{"a":' * 5000 + "1" + "}" * 5000,
    "dotted.toml": "a." * 30_000 + "b = 1",
    "keys.json": "{" + ",".join(f'"{number:x}":1' for number in range(101_000)) + "}",
    "long-key.json": json.dumps({"k" * 200_000: dict.fromkeys(range(3000))}),
    "nested-aliases.yaml": "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
    "long-alias.yaml": f"a: &a {'x' * 200_000}\n" + "".join(f"k{number}: *a\n" for number in range(3000)),
}


@pytest.mark.parametrize("name", CONFIGS)
def test_a_config_past_a_limit_costs_one_line(project, name):
    project.write(name, CONFIGS[name]), project.write("train.py", "print('trained')")
    done = succeeded(project.repro("run", sys.executable, "train.py", "--config", name))
    (line,) = (line for line in done.stderr.splitlines() if "warning" in line)
    assert done.stdout == "trained\n" and f"the config {name} is " in line


def test_a_change_in_a_large_config_shows(project):
    project.write("train.py")
    for value in (1, 1, 2):
        project.write("large.yaml", f"{CONFIGS['large.yaml']}b: {value}\n")
        succeeded(project.repro("run", sys.executable, "train.py", "--config", "large.yaml"))
    succeeded(project.repro("diff", "last~2", "last~1"))
    assert_refused(project.repro("diff", "last~1", "last"), "large.yaml")
    assert "No drift" in project.repro("replay", "--dry-run", "last").stdout

import os

from hypothesis import given
from hypothesis import strategies as st

from repro.masking.redactor import Redactor, Secrets
from tests.support.project import RETOOL, finish, succeeded

LOG = "log/sft_run_log/multiturn-sft-qwen-3-4b-instruct.log"
WAITS = """
import os, sys, time
os.write(1, b"first 10%\\r")
while not os.path.exists("go"):
    time.sleep(0.02)
os.write(2, b"\\xff" * 3_000_000)
"""


def test_output_streams_live_to_terminal_and_log(project):
    project.checkout("retool-sft", WAITS)
    process = project.start_repro(*RETOOL, text=False)
    assert os.read(process.stdout.fileno(), 100) == b"first 10%\r"
    assert (project.path / LOG).read_bytes() == b"first 10%\r"
    project.write("go")
    assert finish(process).stdout == b"\xff" * 3_000_000
    assert (project.path / LOG).read_bytes() == b"first 10%\r" + b"\xff" * 3_000_000


def test_a_closed_terminal_does_not_end_the_run(project):
    project.checkout("retool-sft", WAITS)
    with project.start_repro(*RETOOL) as process:
        process.stdout.close()
        project.write("go")
        assert process.wait(60) == 0
    assert (project.path / LOG).stat().st_size == 3_000_010


def test_a_full_disk_does_not_end_the_run(project):
    project.checkout("retool-sft", "print('trained')")
    (project.path / LOG).parent.mkdir(parents=True)
    (project.path / LOG).symlink_to("/dev/full")
    done = succeeded(project.repro(*RETOOL))
    assert done.stdout == "trained\n"
    assert "No space left" in done.stderr


def test_an_earlier_log_is_kept(project):
    project.checkout("retool-sft", "print('third')")
    project.write(f"{LOG}.1", "first"), project.write(LOG, "second")
    succeeded(project.repro(*RETOOL))
    assert [(project.path / f"{LOG}{end}").read_text() for end in (".1", ".2", "")] == ["first", "second", "third\n"]


@given(st.lists(st.sampled_from([b"hunter22", b"hunt", b"h", b"er22", b" "])).map(b"".join), st.integers(1, 9))
def test_a_secret_is_masked_across_chunks(data, size):
    redactor = Redactor(Secrets(["hunter22"]))
    output = b"".join(redactor.feed(data[start : start + size]) for start in range(0, len(data), size))
    assert output + redactor.rest() == data.replace(b"hunter22", b"***")

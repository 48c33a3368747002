import re
import stat

import pytest

from tests.support.project import OCR, assert_refused, step, succeeded, value_of

pytestmark = pytest.mark.npu
LINE = "iteration 1/ 1 | loss: 1.9E+00 | elapsed time per iteration: 2000.00 | tokens per sample: 100.0"
SAVES = f"""
import os, pathlib, sys
save = pathlib.Path(sys.argv[sys.argv.index("--save") + 1])
(save / "step").mkdir(parents=True)
(save / "step/model.bin").write_text("new")
(save / "rewritten").write_text("new")
(save / "link").symlink_to("../outside")
print({LINE!r})
"""


def mode(path):
    return oct(stat.S_IMODE(path.stat().st_mode))[2:]


def test_log_name_permissions_and_summary(project):
    project.checkout("deepseek-ocr2", SAVES)
    done = succeeded(project.repro(*OCR, "--gbs", "4", "--npus-per-node", "4"))
    (log,) = (project.path / "logs").iterdir()
    assert re.fullmatch(r"train_\d{8}_\d{6}\.log", log.name)
    assert log.read_text() == LINE + "\n"
    save = project.path / "save_dir"
    assert [mode(path) for path in (log, save, save / "step", save / "step/model.bin")] == ["440", "750", "750", "640"]
    assert done.stdout.splitlines()[1:] == [
        "Elapsed Time Per iteration: 2000.0",
        "Average Samples per Second: 2.000",
        "Consumed Tokens per Second: 200.000",
        "True Tokens per Second: 100.000",
    ]


def test_modes_change_only_on_this_runs_output(project):
    project.checkout("deepseek-ocr2", SAVES)
    for name in ("out/earlier", "out/rewritten", "outside"):
        project.write(name, "older").chmod(0o666)
    (project.path / "out").chmod(0o777)
    succeeded(project.repro(*OCR, "--", "--save", "out"))
    modes = {name: mode(project.path / name) for name in ("out", "out/earlier", "outside", "out/rewritten", "out/step")}
    assert modes == {"out": "777", "out/earlier": "666", "outside": "666", "out/rewritten": "640", "out/step": "750"}


def test_a_failed_run_gives_its_status_and_no_figures(project):
    project.checkout("deepseek-ocr2", f"print({LINE!r}); raise SystemExit(3)")
    done = project.repro(*OCR)
    assert (done.returncode, done.stdout) == (3, LINE + "\n")
    assert [mode(log) for log in (project.path / "logs").iterdir()] == ["440"]


def test_nothing_saved_and_nothing_timed_is_no_error(project):
    project.checkout("deepseek-ocr2", "print('hello')")
    done = succeeded(project.repro(*OCR))
    assert done.stdout == "hello\n"
    assert "no throughput summary" in done.stderr
    assert "save_dir" not in done.stderr.replace("--save save_dir", "")


def test_trainer_arguments_reach_the_summary(project):
    plan = project.plan(*OCR, "--", "--global-batch-size=32", "--trust-remote-code")
    assert step(plan, "summary")["global_batch_size"] == 32
    argv = step(plan, "launch")["argv"]
    assert (value_of(argv, "--global-batch-size"), argv[-1]) == ("32", "--trust-remote-code")


def test_visible_devices_set_the_process_count(project):
    assert value_of(project.launch(*OCR, env={"ASCEND_RT_VISIBLE_DEVICES": "2,3"})["argv"], "--nproc_per_node") == "2"


def test_upstream_faults_get_a_warning(project):
    project.checkout("deepseek-ocr2")
    assert "PYTHONPATH" in project.plan(*OCR)["warnings"][0]
    (warning,) = project.plan(*OCR, "--nnodes", "2", env={"PYTHONPATH": "/cann:"})["warnings"]
    assert "global rank" in warning


def test_a_checkout_that_lacks_the_data_sets_module(project):
    project.checkout("deepseek-ocr2")
    project.write("examples/deepseekocr2/finetune_ocr.py", "from ocr_dataset import OCRDataset")
    assert_refused(project.repro(*OCR), "`ocr_dataset`, which this checkout", "branch 26.0.0")
    project.write("examples/deepseekocr/ocr_dataset.py")
    assert not project.plan(*OCR)["blockers"]

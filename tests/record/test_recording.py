"""What a run leaves, and what it must never leave."""

import hashlib
import os
import sys

import pytest

from repro.provenance import file_digests as fingerprints
from tests.support.project import OCR, PLAIN_CONFIG, RETOOL, assert_refused, finish, succeeded
from tests.support.runs import LAUNCH, all_stored, commit_all, git, listed, shown, stored, train, training_project


def test_the_record_holds_what_ran(project):
    training_project(project).write(".gitignore", "out\n")
    commit_all(project)
    project.write("train.sh", f"export MODE=fast\n{LAUNCH}")
    run = shown(project, train(project, "--lr", "0.2", env={"OUTER": "1"}))
    assert (run["status"], run["exit_status"], run["command"]) == ("succeeded", 0, ["run", "train.sh", "--lr", "0.2"])
    assert run["started"] < run["metrics"][0]["time"] <= run["ended"]
    assert [point["step"] for point in run["metrics"]] == [*range(1, 9)]
    assert run["code"]["commit"] == git(project, "rev-parse", "HEAD").strip()
    assert "+export MODE=fast" in stored(project, "code.diff").read_text()
    assert run["python"]["executable"] == sys.executable and "pytest" in run["packages"] and run["hardware"]["cpu"]
    assert (run["inputs"]["--data"]["kind"], run["inputs"]["--data"]["digest"]) == (
        "full",
        hashlib.sha256(b"5").hexdigest(),
    )
    assert '"OUTER": "1"' in stored(project, "environment.json").read_text()
    assert '"MODE": "fast"' in stored(project, "plan.json").read_text()
    assert git(project, "status", "--porcelain") == " M train.sh\n"


def test_the_packages_are_those_of_the_python_that_trains(project):
    succeeded(project.run(sys.executable, "-m", "venv", "--without-pip", "env"))
    (next(project.path.glob("env/lib/*/site-packages")) / "Only_Here-1.2.dist-info").mkdir()
    train(training_project(project, "env/bin/python train.py --output_dir out"))
    assert shown(project)["packages"] == {"only-here": "1.2"}


@pytest.mark.parametrize("redirection", ["> t.log 2>&1", "2>&1 | tee t.log", ">> t.log"])
def test_redirected_output_is_recorded_once(project, redirection):
    training_project(project, f"{LAUNCH} {redirection}").write("t.log", "step 99 loss 1.0\n")
    train(project)
    assert stored(project, "log.txt").read_text().count("step") == 8


def test_a_record_is_private_unless_the_project_shares(project):
    train(training_project(project))
    assert {path.stat().st_mode & 0o077 for path in (stored(project, ""), *stored(project, "").iterdir())} == {0}
    project.write("pyproject.toml", "[tool.repro]\nshare_runs = true")
    train(project, preexec_fn=lambda: os.umask(0o027))
    assert stored(project, "log.txt").stat().st_mode & 0o777 == 0o640


def everything_said(project, *outputs):
    succeeded(project.repro("report", "last"))
    page = (project.path / "report.html").read_text()
    return "".join([*all_stored(project.path / ".repro"), page, *outputs, str(shown(project))])


def test_no_secret_is_stored_or_printed(project):
    training_project(project).write("conf.yaml", "lr: 1\n")
    commit_all(project)
    project.write("conf.yaml", "lr: 1\ndb:\n  password: SECRETconfig\n"), project.write("../token", "SECRETfromfile")
    project.write("echo_train.py", "import os, sys; print(sys.argv, dict(os.environ), open('conf.yaml').read())")
    script = f"""set -x
        T=$(cat ~/token)
        export WANDB_API_KEY=$T OTHER_TOKEN=SECRETliteral
        {sys.executable} echo_train.py --hf-token "$1" --db-pass SECRET12 --user u:SECRETu --api_keys SECRETk \\
            --config conf.yaml --url https://u:SECRETurl@host/x"""
    project.write("train.sh", script)
    environ = {"HF_TOKEN": "SECRETenv", "STRIPE_KEY": "SECRET1234567", "https_proxy": "http://u:SECRETproxy@p"}
    done = succeeded(project.repro("run", "train.sh", "SECRETargument", env=environ))
    assert "SECRET" not in everything_said(project, done.stdout)
    assert "+ export WANDB_API_KEY=***" in stored(project, "log.txt").read_text()


def test_pglboxs_password_is_not_stored(project):
    config = PLAIN_CONFIG + 'graph_data_fs_ugi: "user,SECRETugi"\n'
    project.checkout("pglbox", "print(open('models/graph/config.yaml').read())", config)
    project.write("data/part-00000")
    done = succeeded(project.repro("pglbox", "--dependency-url", "none"))
    assert "SECRET" not in everything_said(project, done.stdout, done.stderr)


def test_nodes_that_write_at_once_show_as_one_run(project, next_port):
    project.checkout("deepseek-ocr2", "import sys; sys.exit('ValueError: bad' if sys.argv[6] == '1' else 0)")
    for port in (next_port(), next_port()):
        node = (*OCR, "--nnodes", "3", "--gbs", "24", "--master-port", port, "--node-rank")
        list(map(finish, [project.start_repro(*node, rank) for rank in range(3)]))
    runs = listed(project)["runs"]
    assert [[node["node_rank"] for node in run["nodes"]] for run in runs] == [[0, 1, 2]] * 2
    assert runs[0]["status"] == "failed" and shown(project, runs[0]["nodes"][2]["id"])["id"] == runs[0]["id"]
    assert (shown(project)["error"]["node_rank"], shown(project)["error"]["message"]) == (1, "ValueError: bad")
    succeeded(project.repro("check", "last"))


def test_a_refused_launch_is_recorded_with_its_reason(project):
    project.checkout("retool-sft")
    assert_refused(project.repro(*RETOOL, "--nproc-per-node", "6"))
    assert shown(project)["status"] == "refused" and "batch-size" in shown(project)["error"]["message"]


def test_large_inputs_are_sampled_and_cached(tmp_path, monkeypatch):
    with (tmp_path / "model.bin").open("wb") as file:
        file.truncate(1 << 36)
    (tmp_path / "cache").mkdir()
    first = fingerprints.fingerprint(str(tmp_path / "model.bin"), tmp_path / "cache")
    with monkeypatch.context() as patch:
        patch.delattr(fingerprints, "_read_digest")
        assert fingerprints.fingerprint(str(tmp_path / "model.bin"), tmp_path / "cache") == first
    with (tmp_path / "model.bin").open("r+b") as file:
        file.write(b"x")
    assert first["kind"] == "sampled"
    assert fingerprints.fingerprint(str(tmp_path / "model.bin"), tmp_path / "cache")["digest"] != first["digest"]


def test_a_folder_of_many_files_is_only_listed(tmp_path):
    for number in range(fingerprints.FOLDER_READ_FILES + 1):
        (tmp_path / str(number)).touch()
    assert fingerprints.fingerprint(str(tmp_path), None)["kind"] == "listing"

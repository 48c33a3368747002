"""What each level lets a test run do, and what it says."""

import os
import socket
import sys
import tempfile

import pytest

from tests.support.project import assert_refused, succeeded
from tests.support.protection import LANDLOCK, at_level, refusing, users_files
from tests.support.runs import LAUNCH, commit_all, shown, stored, train, training_project
from tests.support.tools import need_sandbox

pytestmark = pytest.mark.slow
LOSS = "print('step 1 loss 0.5'); print('step 2 loss 0.25')\n"
every_level = pytest.mark.parametrize("level", ["overlay", "landlock", "partial"])
kernel_levels = pytest.mark.parametrize("level", ["overlay", "landlock"])


def harmless(project, level, *args, **details):
    before = users_files(project)
    done = project.repro(*args or ("verify", "train.sh"), **at_level(level), **details)
    assert users_files(project) == before
    return done


def with_trainer(project, source, arguments="--output_dir out"):
    project.write("train.py", f"import os, sys, tempfile\n{source}")
    project.write("train.sh", f"{sys.executable} train.py {arguments}")
    return project


def written(project, name):
    return sorted(project.path.glob(f".repro/outputs/*/written/**/{name}"))


@every_level
def test_a_scripts_own_clean_up_works_and_is_told(project, level):
    training_project(project, f"set -e; rm -rf out old; mkdir out; {LAUNCH} | tee train.log; cp out/checkpoint final")
    for name in ("out/checkpoint", "old/model.pt", "train.log"):
        project.write(name, "precious")
    told = succeeded(harmless(project, level)).stderr
    assert "final, out/checkpoint, train.log" in told and "deleted or renamed them: old" in told
    assert [path.read_text().count("loss") for path in written(project, "train.log")] == [8, 8]
    assert told.count("protection is partial") == (level == "partial")
    assert not written(project, "train.py") and not list(project.path.glob(".repro/outputs/*/.repro-layers*"))


@every_level
def test_absolute_paths_work_as_they_do_in_a_real_run(project, level):
    script = f"""set -e -o pipefail
    RUN={project.home}/runs/a
    rm -rf "$RUN"; mkdir -p "$RUN/logs"; cd "$(dirname "$0")"
    echo 7 > "$RUN/data.txt"
    {sys.executable} train.py --data "$RUN/data.txt" --output_dir $RUN/out 2>&1 | tee -a $RUN/logs/$$.log
    cd "$RUN/logs"; ls *.log
    """
    training_project(project, script).write("../runs/a/out/checkpoint", "precious")
    done = succeeded(harmless(project, level, "verify", project.path / "train.sh"))
    assert "step 1 loss 6.6" in done.stderr and "identical over 8 steps" in done.stdout


@every_level
def test_a_script_finds_the_output_that_was_moved(project, level):
    training_project(project, f"set -e; {LAUNCH}; cat out/checkpoint; rm -r out; {LAUNCH} | grep -c loss")
    assert "repro: output: out -> " in succeeded(harmless(project, level)).stderr


@every_level
def test_the_record_names_the_real_paths(project, level):
    commit_all(training_project(project, LAUNCH.replace("data.txt", '"$PWD/data.txt"')))
    first = train(project)
    succeeded(harmless(project, level))
    assert shown(project)["workdir"] == str(project.path)
    for name in ("plan.json", "environment.json", "provenance.json"):
        assert "/written/" not in stored(project, name).read_text()
    differences = project.repro("diff", first, "last").stdout.splitlines()
    assert [line.split()[1] for line in differences[:-1]] == ["--output_dir:"]


@kernel_levels
def test_a_path_in_the_trainers_code_is_protected(project, level):
    for name in ("model.pt", "../far/model.pt"):
        project.write(name, "precious")
    with_trainer(project, f"{LOSS}open('model.pt', 'w').write('new')\nopen('{project.home}/far/model.pt', 'w')", "")
    done = harmless(project, level)
    assert written(project, "work/model.pt")[0].read_text() == "new"
    if level == "landlock":
        assert (
            done.returncode == 2 and f"refused, as the run's output shows: {project.home}/far/model.pt" in done.stderr
        )
    else:
        assert written(project, "far/model.pt") and "identical" in succeeded(done).stdout


@kernel_levels
def test_earlier_records_and_outputs_are_protected(project, level):
    train(training_project(project))
    record = stored(project, "run.json")
    with_trainer(project, f"{LOSS}os.system('rm -rf {project.path}/.repro/runs/{record.parent.name}')")
    succeeded(harmless(project, level))
    assert record.exists()


@kernel_levels
def test_caches_shared_memory_and_the_network_stay_open(project, level):
    source = f"""{LOSS}import multiprocessing, socket
multiprocessing.Lock(), open(os.devnull, "w")
caches = os.path.expanduser("~/.cache/huggingface/hub"), os.environ["TORCH_HOME"] + "/hub"
for folder in (*caches, tempfile.gettempdir()):
    open(folder + "/weights", "a").write("x")
print("temporary", tempfile.gettempdir(), open(tempfile.gettempdir() + "/staged").read())
socket.create_connection(("127.0.0.1", int(sys.argv[4]))), socket.socket(socket.AF_UNIX).connect(sys.argv[6])
"""
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.socket(socket.AF_UNIX) as daemon,
        tempfile.TemporaryDirectory() as short,
    ):
        daemon.bind(f"{short}/daemon"), daemon.listen()
        with_trainer(project, source, f"--output_dir out --port {server.getsockname()[1]} --daemon {short}/daemon")
        environ = {"TORCH_HOME": project.home / "torch", "TMPDIR": project.write("../scratch/staged", "data").parent}
        done = succeeded(project.repro("verify", "train.sh", env=environ, **at_level(level)))
    caches = (".cache/huggingface/hub", "torch/hub")
    assert [(project.home / name / "weights").read_text() for name in caches] == ["xx", "xx"]
    assert os.listdir(project.home / "scratch") == ["staged"] and " data\n" in done.stderr


@kernel_levels
def test_a_cache_that_holds_the_workdir_is_not_opened(project, level):
    with_trainer(project, f"{LOSS}os.remove('{project.write('model.pt')}')")
    assert "step 1" in harmless(project, level, env={"HF_HOME": project.home, "TORCH_HOME": "."}).stderr


@every_level
@pytest.mark.parametrize("arguments", ["--checkpoint_path pre/base.pt", "--load pre", "--resume pre/base.pt"])
@pytest.mark.parametrize("output", ["out", "pre"])
def test_a_path_that_may_be_an_input_stays(project, level, arguments, output):
    project.write("pre/base.pt", "w")
    source = "path = sys.argv[2]\n"
    source += "for i in 1, 2: print('step', i, 'loss', 0.5 if os.path.isfile(path) or os.listdir(path) else 9.5)"
    assert (
        "loss 0.5" in succeeded(harmless(with_trainer(project, source, f"{arguments} --save {output}"), level)).stderr
    )


@every_level
def test_a_replay_does_not_resume_from_what_its_run_wrote(project, level):
    source = (
        "for n in 1, 2: print('step', n, 'loss', n + os.path.exists(sys.argv[2] + "
        "'/a'))\nos.makedirs(sys.argv[4], exist_ok=True)"
    )
    with_trainer(project, f"{source}\nopen(sys.argv[4] + '/a', 'w')", "--load ckpt --save ckpt")
    succeeded(project.repro("run", "train.sh"))
    assert "identical" in succeeded(harmless(project, level, "replay", "last")).stdout


@every_level
@pytest.mark.parametrize("program", ["ssh", "sbatch", "docker"])
def test_a_launch_that_leaves_the_protection_is_refused(project, level, program):
    project.program(program, "print('started')"), project.write("train.sh", f"{program} node python train.py")
    done = harmless(project, level)
    assert_refused(done, f"{program} starts programs where", "--in-place", status=2)
    assert "started" not in done.stderr


@kernel_levels
def test_what_a_scheduler_starts_gets_the_rules_of_partial_protection(project, level):
    project.program("srun", "import os, sys; os.execv(sys.argv[1], sys.argv[1:])")
    training_project(project, f"mkdir out; srun {LAUNCH}")
    assert "partial for what srun starts" in succeeded(harmless(project, level)).stderr
    assert len(list(project.path.glob(".repro/outputs/*/out/checkpoint"))) == 2
    project.write("train.sh", f"srun {LAUNCH} --where data.txt")
    assert_refused(harmless(project, level), "--where names data.txt", status=2)


@pytest.mark.parametrize(
    ("script", "told"),
    [
        (LAUNCH.replace("--output_dir out", ""), "no output setting"),
        (f"{LAUNCH} --model_dir kept", "--model_dir names kept, which exists"),
        (f"{LAUNCH} --best_model_path kept/model.pt", "--best_model_path names kept/model.pt"),
        (f"{LAUNCH} kept", "an argument names kept"),
        ("make train", "make may start launches"),
        ("./tool", "no output setting"),
        (f"git reset --hard; {LAUNCH}", "`git reset` would change the checkout"),
    ],
)
def test_partial_protection_refuses_what_it_cannot_cover(project, script, told):
    training_project(project, script).write("kept/model.pt", "precious")
    project.write("tool", f"#!{sys.executable}\nopen('{project.path}/kept/model.pt', 'w')").chmod(0o755)
    done = harmless(project, "partial")
    assert_refused(done, told, "--in-place", status=2)
    assert "step 1" not in done.stderr


def test_partial_protection_tells_of_the_harm_that_it_could_not_prevent(project):
    project.write("big.pt", "x" * 100_000)
    done = with_trainer(project, f"{LOSS}open('big.pt', 'a').write('x')").repro(
        "verify", "train.sh", **at_level("partial")
    )
    assert "cannot prevent: big.pt" in done.stderr


def as_if(project, change, **details):
    """Verify on a machine that differs from this one by a patch."""
    start = "from repro.trace.sandbox import landlock, view; import runpy"
    source = f"{start}\n{change}\nrunpy.run_module('repro', run_name='__main__')"
    before = users_files(project)
    done = project.run(sys.executable, "-c", source, "verify", "train.sh", **details)
    assert users_files(project) == before
    return done


def test_a_workdir_on_lustre_takes_writes_with_no_landlock(project):
    need_sandbox("namespaces")
    training_project(project, f"set -e; mkdir logs; {LAUNCH} > logs/train.log")
    lustre = f"real = view._mount_points; view._mount_points = lambda: real() | {{'{project.home}': 'lustre'}}"
    done = succeeded(as_if(project, lustre, preexec_fn=refusing(LANDLOCK)))
    assert "identical over 8 steps" in done.stdout and "partial" not in done.stderr
    assert len(written(project, "train.log")) == 2


def test_a_rename_into_another_folder_works_under_the_first_landlock(project):
    moves = "os.makedirs('a/b'), open('a/b/kernel', 'w').write('x'), os.replace('a/b/kernel', 'a/kernel')\n"
    with_trainer(project, f"{moves}os.rename('a', tempfile.mkdtemp(dir='.') + '/c')\n{LOSS}")
    succeeded(as_if(project, "landlock.abi = lambda: 1", **at_level("landlock")))
    assert [(path.parent.name, path.read_text()) for path in written(project, "kernel")] == [("c", "x")] * 2


def test_apptainer_is_refused_under_landlock(project):
    project.program("apptainer", "print('started')")
    training_project(project, f"apptainer exec image.sif {LAUNCH}")
    assert_refused(harmless(project, "landlock"), "apptainer starts programs where", status=2)


def test_in_place_turns_it_off(project):
    with_trainer(project, f"{LOSS}open('model.pt', 'w').write('new')").write("model.pt", "old")
    succeeded(project.repro("verify", "--in-place", "train.sh"))
    assert (project.path / "model.pt").read_text() == "new"


def test_a_level_can_be_demanded(project):
    training_project(project)
    assert_refused(harmless(project, "partial", env={"REPRO_PROTECTION": "Overlay"}), "is not available here", status=2)
    assert_refused(harmless(project, "overlay", env={"REPRO_PROTECTION": "off"}), "auto, overlay, landlock", status=2)
    assert not list(project.path.glob(".repro/*/2*"))


RECIPE = """
from dataclasses import dataclass
from repro.api import Script
open("loaded.txt", "a").write("x")
@dataclass
class Options: ...
def plan(options, context):
    script = Script("mine", context)
    text = "echo x >> {0}/count.txt; echo x >> count.txt; wc -l < count.txt"
    count = context.shell(["bash", "-c", text], context.environ, context.workdir)[1]
    script.run(["rm", "-r", "{0}/out"])
    script.launch(["{1}", "train.py", "--output_dir", "out", "--seed", count.strip()])
    return script.build()
"""


@every_level
@pytest.mark.parametrize(
    "command",
    [
        "run --dry-run mine.py",
        "run mine.py --format json",
        "check mine.py",
        "diff mine.py mine.py",
        "verify mine.py",
        "verify mine.py --smoke",
        "run mine.py --smoke",
    ],
)
def test_a_recipe_file_changes_nothing_unless_it_really_runs(project, level, command):
    training_project(project).write("mine.py", RECIPE.format(project.path, sys.executable))
    project.write("count.txt", "x\n"), project.write("out/checkpoint", "precious")
    done = succeeded(harmless(project, level, *command.split()))
    assert "/written" not in done.stdout
    assert "--seed 3" in done.stdout or command != "run --dry-run mine.py"
    assert ("step 8 loss" in done.stdout + done.stderr) == (command.startswith("verify") or "--smoke" in command)


def test_a_dry_run_in_place_may_write(project):
    training_project(project).write("mine.py", RECIPE.format(project.path, sys.executable))
    succeeded(project.repro("run", "mine.py", "--dry-run", "--in-place"))
    assert (project.path / "loaded.txt").read_text() == "x"

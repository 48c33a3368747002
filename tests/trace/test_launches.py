import json
import os
import shutil
import sys

import pytest

from tests.support.project import assert_refused, commands, launches, succeeded

pytestmark = pytest.mark.usefixtures("sandbox")

LAUNCHES = [
    "torchrun --nproc_per_node 2 t.py",
    "python t.py -c x",
    "python3 -u -W ignore -m pkg.train",
    "python3.11 -um pkg.train",
    "python -m paddle.distributed.launch t.py",
    "deepspeed t.py",
    "accelerate launch t.py",
    "swift sft --model m",
    "megatron sft",
    "llamafactory-cli train c.yaml",
    "mpirun -np 2 python t.py",
    "srun python t.py",
    "ray job submit -- python t.py",
    "uv run t.py",
]


def test_every_known_launcher(project):
    assert commands(project.trace("\n".join(LAUNCHES))) == LAUNCHES


@pytest.mark.parametrize("program", ["torchrun", "/no/such/bin/torchrun", sys.executable, "./venv/bin/python"])
def test_every_way_to_start_one(project, level, program):
    project.write("inner.sh", f"#!/bin/bash\n{program} t.py").chmod(0o755)
    ways = [
        "P t.py",
        "nohup P t.py &",
        "env A=1 P t.py",
        "env -i -u B P t.py",
        "/usr/bin/env P t.py",
        "time P t.py",
        "timeout -s KILL 5h nice -n 1 P t.py",
        "sudo -E P t.py",
        "numactl --membind=7 P t.py",
        "nsys profile -o report P t.py",
        "command P t.py",
        "A='a b' B=\"$(echo ')' x)\" P t.py",
        "PATH=/usr/bin P t.py",
        "x=P; $x t.py",
        'x="P t.py"; $x',
        'x=(P t.py); "${x[@]}"',
        "unset y; $y P t.py",
        "eval 'P t.py'",
        'f() { "$@"; }; f P t.py',
        "bash -c 'P t.py'",
        "bash inner.sh",
        "./inner.sh",
        ". inner.sh",
        "(cd . && P t.py) 2>&1 | tee /dev/null",
        "export PATH=/usr/bin:/bin; P t.py",
        "exec P t.py",
    ]
    plan = project.trace(
        "\n".join(way.replace("P t", f"{program} t").replace("=P;", f"={program};") for way in ways), "--sandbox", level
    )
    assert commands(plan) == [f"{program} t.py"] * len(ways), plan["script"]["stderr"]


def test_a_program_found_through_a_substitution(project):
    plan = project.trace(
        '$(which python) a.py\n"$(dirname "$0")"/env/bin/python b.py\necho c.py | xargs python\nsh -c "python d.py"'
    )
    assert commands(plan) == ["python a.py", "./env/bin/python b.py", "python c.py", "python d.py"]


def test_argv_environment_directory_line_and_output(project, level):
    project.write("sub/lib.sh", '\nstart() {\n  torchrun "$@" 2>&1 | tee -a logs/a.log\n}')
    script = """
    export A="x y" PATH=/opt/bin:$PATH
    plain=1; unset GONE
    . sub/lib.sh; cd sub; mkdir logs
    B=$'1\\n2' start "$1" '' '*'
    python b.py \\
      --long > out.log 2>/dev/null &
    """
    first, second = launches(project.trace(script, "--sandbox", level, args=["it's"], env={"GONE": "1", "KEPT": "1"}))
    sub = project.path / "sub"
    assert (first["argv"], first["cwd"]) == (["torchrun", "it's", "", "*"], str(sub))
    assert first["env"] == {"A": "x y", "B": "1\n2", "GONE": None, "PATH": f"/opt/bin:{project.env['PATH']}"}
    assert (first["source"], first["line"], first["background"]) == (f"{sub}/lib.sh", 3, False)
    assert first["stdout"] == first["stderr"] == [f"{sub}/logs/a.log", "terminal"]
    assert (second["source"], second["line"], second["background"]) == (f"{project.path}/train.sh", 5, True)
    assert (second["log"], second["stderr"]) == (f"{sub}/out.log", ["/dev/null"])


def test_background_launches_keep_the_order_of_the_script(project):
    plan = project.trace(
        "for n in $(seq 12); do (for _ in $(seq $((13 - n))); do ls; done; python $n.py) & done; python last.py"
    )
    assert commands(plan) == [*(f"python {n}.py" for n in range(1, 13)), "python last.py"]


def test_small_helpers_really_run(project):
    script = """
    a=$(python -c 'print(6 * 7)') b=$(echo 1 2 | awk '{print $2}') c=$(date -d @0 -u +%Y)
    d=$(/no/python3 - <<<'print(5)')
    torchrun $a $b $c $d
    """
    assert commands(project.trace(script)) == ["torchrun 42 2 1970 5"]


def test_the_script_sees_bash_as_it_is(project):
    script = """
    set -euo pipefail -x
    [[ abc =~ (b) ]]; ls >/dev/null last; seen="$_ ${BASH_REMATCH[1]}"
    n=0; "/bin/echo" $((n++)) >/dev/null
    false | true || seen+=" ${PIPESTATUS[*]}"
    python() { command python -u "$@"; }
    exec 3>&1; echo x >&3
    trap 'python exit.py' EXIT
    python $seen $n "$#"
    """
    project.write("last")
    plan = project.trace(script, args=["a", "b"])
    assert commands(plan) == ["python -u last b 1 0 1 2", "python -u exit.py"]
    assert "_repro" not in plan["script"]["stderr"]


def test_allexport_leaks_nothing_of_ours(project):
    assert launches(project.trace("set -a; A=1; nohup /x/python t.py"))[0]["env"] == {"A": "1"}


def test_users_can_add_launchers(project):
    project.write("pyproject.toml", '\ufeff[tool.repro]\r\nlaunchers = ["mytrain"]\r\n')
    assert commands(project.trace("mytrain a; /opt/other b", "--launcher", "other")) == ["mytrain a", "/opt/other b"]


@pytest.mark.parametrize(
    ("settings", "phrase"),
    [
        ("launcher = []", "no setting 'launcher'"),
        ("launchers = 1", "must be a list"),
        ("launchers = [", "broken TOML"),
        ('launchers = ["a b"]', "plain name"),
    ],
)
def test_wrong_settings_are_named(project, settings, phrase):
    project.write("pyproject.toml", f"[tool.repro]\n{settings}\n"), project.write("train.sh")
    assert_refused(project.repro("trace", "train.sh"), phrase)


def test_side_effects_are_recorded_and_not_carried_out(project):
    lines = {
        "wget http://127.0.0.1:9/a": "download",
        "git clone http://127.0.0.1:9/a": "download",
        "tar xf a": "unpack",
        "pip install a": "install",
        "python -m pip install a": "install",
        "conda activate a": "install",
        "ssh 127.0.0.1 true": "remote",
        "ray start --head": "service",
        "kill -9 4194000": "kill",
        "pkill -f no-such-process": "kill",
        "sleep 1h": "sleep",
    }
    plan = project.trace("set -e\n" + "\n".join(lines))
    assert {" ".join(step["argv"]): step["effect"] for step in plan["steps"]} == lines
    assert (plan["script"]["exit_status"], plan["script"]["inexact"]) == (0, [])


def test_the_text_form(project):
    project.write("train.sh", "source absent.sh\nA=1 torchrun t.py --lr 1 | tee t.log\n")
    text = succeeded(project.repro("trace", "train.sh")).stdout
    for part in (
        "train.sh:1, missing-source: absent.sh",
        "launch   train.sh:2",
        "t.log and terminal",
        "A=1",
        "--lr 1",
        "status 0",
    ):
        assert part in text


@pytest.mark.parametrize("form", ["text", "json", "shell"])
def test_no_secret_is_printed(project, form):
    script = """set -x
    export HF_TOKEN=s3cret-1; DB_PASSWORD=s3cret-2
    wandb login s3cret-3; curl -H "Authorization: Bearer s3cret-4" http://me:s3cret-5@127.0.0.1:9/
    curl -u me:s3cret-7 x; MY_PASSWORD="s3cret-8"; export HF_TOKEN_2=s3cret-9
    ray job submit --runtime-env-json='{"env_vars": {"WANDB_API_KEY": "s3cret-A"}}' -- python t.py --pw $MY_PASSWORD
    srun bash -c 'export A_TOKEN=s3cret-B; run --kept'; srun bash -c 'A_TOKEN=s3cret-C run --kept'
    COPY=$HF_TOKEN torchrun t.py --auth $HF_TOKEN --other "$WANDB_API_KEY"; echo $HF_TOKEN
    """
    project.write("train.sh", script)
    done = succeeded(project.repro("trace", "--format", form, "train.sh", env={"WANDB_API_KEY": "s3cret-6"}))
    assert "torchrun" in done.stdout
    assert "A_TOKEN=***; run --kept" in done.stdout
    assert "A_TOKEN=*** run --kept" in done.stdout
    assert "s3cret" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("name", "content", "phrase"),
    [
        ("t.py", "print()", "starts as `python t.py`"),
        ("t", "#!/usr/bin/env python3\n", "not a bash script"),
        ("t.sh", "a\0b", "binary"),
        ("zipformer", None, "is a recipe"),
        ("absent.sh", None, "neither a file"),
    ],
)
def test_what_is_no_script_is_refused(project, name, content, phrase):
    if content:
        project.write(name, content)
    assert_refused(project.repro("trace", name), phrase)


def test_the_callers_bash_env_still_loads(project):
    own = project.write("own.sh", "lr=3")
    assert launches(project.trace("python t.py $lr", env={"BASH_ENV": own}))[0]["argv"][-1] == "3"


def test_no_session_folder_is_left(project):
    (launch,) = launches(project.trace('python t.py "$(basename "${BASH_ENV%/*}")"'))
    assert launch["argv"][-1].startswith(".repro-")
    assert not [base for base in ("/dev/shm", "/tmp") if os.path.exists(f"{base}/{launch['argv'][-1]}")]


def test_a_variable_counts_even_where_this_machine_has_it_so_already(project):
    plan = project.trace("export A=1 B=2; unset GONE; C=3 python t.py", env={"A": "1", "B": "2", "C": "3", "D": "4"})
    assert launches(plan)[0]["env"] == {"A": "1", "B": "2", "C": "3", "GONE": None}


def test_a_launch_inside_a_path_is_recorded_once(project):
    assert commands(project.trace("cd $(python where.py)/.")) == ["python where.py"]


def test_the_stubs_run_in_the_bash_that_runs_the_script(project, sandbox):
    (other := project.home / "a folder").mkdir()
    shutil.copy("/bin/bash", other)
    # A stub is the parent of nothing, so its interpreter shows only in its first line.
    script = 'read -r first <"$(type -P torchrun)"; [[ ${first:2:-3} -ef $BASH ]] && env torchrun t.py'
    search = f"{other}:{project.env['PATH']}"
    project.write("train.sh", script)
    done = succeeded(project.repro("trace", "--format=json", "train.sh", env={"PATH": search}))
    assert commands(json.loads(done.stdout)) == ["torchrun t.py"]

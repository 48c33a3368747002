"""Each construct ports, which proves it against bash, and gives a recipe that passes ruff and mypy."""

import subprocess
import sys
import textwrap

import pytest

from repro.port.porting import Refusal
from tests.support.porting import argv_of, mistranslate, port_of, ported, really_run
from tests.support.tools import need_package

pytestmark = pytest.mark.usefixtures("sandbox")
FILES = {
    "port.sh": "python port.py",
    "model.sh": 'SIZE=7\nMODEL=(--layers $((2 * ${DEPTH:-1})) "a b")\n',
    "data/a.txt": "1\n",
    "data/b.txt": "2\n",
}
# Each script, and a line of its recipe.
COVERED = {
    "eval": (
        """
        LR=1
        OPTIONS=" --lr $LR --pattern '([0]*3)' --name \\"a b\\""
        run_cmd="A=1 torchrun --nnodes 1 t.py $OPTIONS 2>&1 | tee -a out.log"
        echo ${run_cmd}
        eval ${run_cmd}
        """,
        "script.launch_line(",
    ),
    "eval-piped": ('cmd="python t.py"\neval "$cmd" 2>&1 | tee t.log ; exit ${PIPESTATUS[0]}', 'log="t.log"'),
    "functions": (
        """
        train() {
          local name=$1 rate="${2:-0.1}"
          [ "$name" != skip ] || return
          COUNT=$((COUNT + 1))
          python t.py --name $name --lr $rate --epochs $EPOCHS --seed $seed
        }
        every() { shift; python u.py "$@" $#; }
        unused() { trap x EXIT; }
        EPOCHS=3
        COUNT=0
        name=outer
        for seed in 1 2; do train a; train skip; train "b" 0.2; done
        every x "y z" $name $COUNT
        """,
        "def train(",
    ),
    "function-in-bash": (
        """
        log() { local file=${BASH_SOURCE[1]##*/}; echo -e "$(date +%F) (${file}:${BASH_LINENO[0]}) $*"; }
        now() { date '+%Y'; }
        log "stage 1"
        python t.py $(now)
        """,
        'log("stage 1")',
    ),
    "sourced-array": (
        'HERE="$(cd -- "$(dirname -- "${BASH_SOURCE[0]}")" &>/dev/null && pwd)"\n'
        'DEPTH=3 source "$HERE/model.sh"\npython t.py "${MODEL[@]}" ${MODEL[@]} ${MODEL[1]}',
        'script.array("MODEL")',
    ),
    "here-documents": (
        """
        N=2
        read -r -d '' WORDS <<EOF
        module.train \\
           --n $N "q" \\$x
        EOF
        JSON=$(cat <<END
        {"a": "${N}"}
        END
        )
        cat > config.json <<EOF
        {"n": $N, "it's": 1}
        EOF
        python t.py $WORDS "$JSON" "$(cat config.json)"
        """,
        "json = ",
    ),
    "read": (
        'IDS=0,,2\nIFS=, read -r -a ids <<< "$IDS"\nIFS=: read -r a b <<< "x:y:z"\npython t.py "${ids[@]}" $a $b',
        "fields(",
    ),
    "declarations": (
        'readonly A=1\ndeclare -a L=(a # it\'s\nb)\ndeclare -x B=2\n: "${C:=3}"\nlet "D = A + 1"\nprintf -v P %03d $A\n'
        ":\nD2=5\nunset D2\n"
        'python t.py $A "${L[@]}" $C $D "$D2" $P',
        'env="C"',
    ),
    "arithmetic": (
        "T=2\ni=0\nwhile [ $i -lt $T ]; do python t.py $i $(( (T > 1) ? 1 : 0 )) $((i == 0)); ((++i)); done",
        "while ",
    ),
    "is-set": (
        "if [ -z ${P+x} ]; then export P=a; else export P=$P:a; fi\npython t.py ${HOME-none} ${NO-none}",
        "is_set",
    ),
    "folders": (
        "pushd data > /dev/null\npython a.py\npopd\n(cd data && export X=1 && python b.py)\npython c.py",
        "with script.subshell():",
    ),
    "subshell": (
        "A=1\nL=(a)\nfor n in 1 2; do (A=$((A + n)); L+=($n); export B=2; python a.py $A) & done\nwait\n"
        'python b.py $A "${L[@]}" "$B" ${L[A % ${#L[@]}]}',
        "with script.background():",
    ),
    "patterns": ('D=data\nfor f in $D/*.txt; do python t.py "$f" x{a,b} n{1..3} no/*.x; done', "script.glob("),
    "conda": ('eval "$(conda shell.bash hook)"\nconda activate e\nmodule load cuda\npython t.py', "script.conda("),
    "pipelines": (
        """
        L=(p q)
        paste <(cut -f1 data/a.txt) <(cut -f1 data/b.txt) > both
        while read -r line; do echo "$line${L[1]}"; done < both > again
        grep -q 9 both || echo 9 >> again
        python t.py $(cat again)
        """,
        "while read -r line",
    ),
    "status": ("python a.py\nif [ $? -ne 0 ]; then echo failed; exit 1; fi\npython b.py --id $$\nexit $?", "b.py"),
    "wrappers": ("stdbuf -oL -eL python a.py\ntimeout 9h nice python b.py | tee b.log", 'launch(["timeout"'),
    "cd-back": (
        "cd data && python a.py && cd -\nalias python=python3\ncd /no/such/folder\npython b.py $(ls)",
        "script.cd_back()",
    ),
    "set-a": ("set -a\nsource model.sh\nA=1\nset +a\nB=2\npython t.py", "script.export(A=1)"),
    "failed-sum": ("N=$(nvidia-smi -L | wc -l)\nNODES=$((8 / N))\nALL=$(($NODES * 2))\npython t.py $ALL", "$((8 / N))"),
    "a-rate-of-zero": ("DROPOUT=0\npython t.py $DROPOUT", 'dropout: str = option("0"'),
    "lines": (
        "printf 'a 1 x\\n b\\\\c  2\\nlast' > runs\nwhile read name rest; do python t.py $name \"$rest\"; done < runs\n"
        'while IFS= read -r line; do [ runs -nt no ] && python u.py "$line"; done < runs',
        "script.lines(",
    ),
    "exported-default": ("N=${N:-1}\nN=$((N + 1))\npython t.py", "script.assign("),
    "allexport": ("set -o allexport\nA=1\nset +o allexport\nB=2\npython t.py", "script.export(A=1)"),
    "backslash-at-the-end": ("python t.py \\\n  --a 1 \\", '"--a", "1"]'),
    "default-that-needs-quotes": (": \"${URLS:=['a', 'b']}\"\npython t.py \"$URLS\"", "urls: str"),
    "server": ("python s.py &\nP=$!\npython t.py\nkill $P $!\nwait $P", "script.wait(p)"),
    "getopts": (
        'while getopts n: f; do N=$OPTARG; done\nshift $((OPTIND - 1))\npython t.py $N "$@"',
        "script.getopts(",
    ),
    "getopt": ('eval set -- "$(getopt n: "$@")"\npython t.py "$@"', "script.set_arguments("),
}


def port_among_files(project, script):
    for name, text in FILES.items():
        project.write(name, text)
    return port_of(project, script)


@pytest.mark.parametrize("name", COVERED)
def test_a_construct_ports(project, name):
    script, line = COVERED[name]
    assert line in port_among_files(project, script).translation.text


def test_their_recipes_pass_ruff_and_mypy(project):
    from repro.port.translation import translate

    need_package("ruff"), need_package("mypy")
    for number, (script, _) in enumerate(COVERED.values()):
        made = translate(textwrap.dedent(script).encode(), "train.sh", {"python", "torchrun"}, ())
        project.write(f"recipe_{number}.py", made.text)
    for tool in (["ruff", "check", "--select", "E,F,W,I,B,UP", "--line-length", "120"], ["mypy", "--strict"]):
        done = subprocess.run([sys.executable, "-m", *tool, "."], cwd=project.path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("script", "told"),
    [
        ("trap 'rm x' EXIT\npython t.py", "train.sh:1: no port for `trap`"),
        ('eval "A=1"\npython t.py $A', "train.sh:1: no port for `eval` of anything but a launch"),
        ('c="python a.py; python b.py"\neval $c', "train.sh:2: no port for `eval` of c"),
        ('A=1\nc="python a.py"\n[ $A != 5 ] || c="$c \\$A"\neval $c', "train.sh:4: no port for `eval` of c"),
        ("python a.py | tee a.log &\nP=$!\npython b.py\nkill $P", "train.sh:1: no port for the id of a pipeline"),
        ("(python a.py &)\npython b.py\nkill $!", "no port for the id of"),
        ("python a.py &\npython b.py\nkill %1", "train.sh:3: no port for the shell's table of jobs"),
        ("python a.py &\npython b.py\njobs -p | xargs kill", "train.sh:3: no port for the shell's table of jobs"),
        ("while getopts a: f; do shift; done\npython t.py $1", "train.sh:1: no port for `getopts` in this form"),
        ("while getopts a: f; do :; done\npython t.py $f", "train.sh:1: no port for a variable of `getopts`"),
        ("python t.py\nwhile true; do shift; [ -f x ] || break; sleep 1; done\npython u.py $1", "a loop that waits"),
        ("python a.py &\nif [ -f x ]; then python b.py; fi\nwait", "while a job runs in the background"),
        ("f() { python a.py; f; }\n[ -z $X ] || f\npython t.py", "a function that calls itself"),
        ("g() { python t.py $x; }\nf() { local x=1; g; }\nf", "its caller's local variable"),
        ("python a.py || python b.py", "runs only if another fails"),
        ("python t.py $(python port.py)", "train.sh:1: no port for a substitution or condition that launches"),
        ("python t.py $(bash port.sh)", "which a dry run would start too"),
        ("python t.py | sort > x", "no launch of its own"),
        ("python a.py\npython train.py <<EOF\ny\nEOF", "train.sh:2: no port for a launch with its input"),
        ("cat > c.yaml <<EOF\napi_key: sk9f8a7s6d5f4g3h2j1k0l\nEOF\npython t.py", "train.sh:1: no port for a secret"),
        ("while read -r n; do N=$n; done < <(ls)\npython t.py $N", "train.sh:1: no port for"),
    ],
)
def test_what_has_no_port_is_refused(project, script, told):
    with pytest.raises(Refusal, match=told):
        port_among_files(project, script)


def test_the_proof_compares_what_is_deleted(project, monkeypatch):
    mistranslate(monkeypatch, "/old", "")
    with pytest.raises(Refusal, match="runs `rm -rf data/old`, and the recipe `rm -rf data`"):
        port_among_files(project, "D=data\nrm -rf $D/old\npython t.py")
    assert (project.path / "data/a.txt").exists()


def test_conda_activate_takes_the_environment_from_conda(project):
    hook = 'conda() { export PATH="/envs/$2/bin:$PATH" CONDA_PREFIX="/envs/$2"; }'
    ported(project, "NAME=a\nconda activate $NAME\npython t.py $CONDA_PREFIX")
    project.program("conda", f"print({hook!r})")
    assert argv_of(project, "--name", "b") == "python t.py /envs/b"


def test_an_options_text_stays_text_in_a_shell_call_and_a_job(project):
    ported(project, 'NAME=a\necho "$NAME" > said\npython a.py "$NAME" &\npython b.py &\nwait')
    calls = really_run(project, "--name", "$(touch x); 'y")[1]
    assert "a.py $(touch x); 'y" in calls and not (project.path / "x").exists()
    assert (project.path / "said").read_text() == "$(touch x); 'y\n"


@pytest.mark.parametrize("line", ["rm -rf .$OLD/kept", "rm -rf .$OLD/kep*", "rm -rf .$NEVER/kep*"])
def test_set_u_still_guards_a_variable_that_a_branch_left_unset(project, line):
    project.write("kept")
    script = f"""
        set -eu
        MODE=a
        [ $# = 0 ] || OLD=x
        if [ $MODE = clean ]; then {line}; fi
        python t.py
    """
    ported(project, script)
    done, calls = really_run(project, "--mode", "clean")
    assert done.returncode and not calls and (project.path / "kept").exists()

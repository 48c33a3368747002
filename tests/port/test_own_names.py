"""A script's own name wins over one of repro's, in its recipe and through its shim."""

import json

import pytest

from repro.port.porting import Refusal
from repro.recipes import shim
from repro.recipes.common_options import HARNESS_OPTIONS
from tests.support.porting import argv_of, port_of, ported
from tests.support.project import LEGACY, assert_refused, commands, succeeded

pytestmark = pytest.mark.usefixtures("sandbox")
PARSER = f". {LEGACY}/shared/parse_options.sh"
RELEASED = """
from dataclasses import dataclass
from repro.api import Script, option

@dataclass(frozen=True)
class Options:
    set_device: str = option("cuda", "The script's device", variable="device")
    set_config: str = option("a.yaml", "The script's config", variable="config")

def plan(options, context):
    script = Script("train.sh", context)
    script.launch(["python", "t.py", options.set_device, options.set_config])
    return script.build()
"""


def through_the_shim(project, *words):
    return commands(json.loads(succeeded(project.repro("run", "--format", "json", "recipe.sh", *words)).stdout))[-1]


def test_every_name_of_ours_yields_to_a_flag_of_parse_options(project):
    names = [name for name in HARNESS_OPTIONS if name not in ("help", "config")]
    variables = [name.replace("-", "_") for name in names]
    lines = [*(f"{one}=old" for one in variables), PARSER, "python t.py " + " ".join(f"${one}" for one in variables)]
    ported(project, "\n".join(lines), "--shim")
    words = [word for name in names for word in (f"--{name}", name)]
    assert through_the_shim(project, *words) == argv_of(project, *words) == f"python t.py {' '.join(names)}"


@pytest.mark.parametrize("parser", ["", PARSER])
def test_the_scripts_own_yaml_is_not_sourced(project, parser):
    project.write("b.yaml", "exit 9\n")
    ported(project, f"config=a.yaml\n{parser}\npython t.py --config $config", "--shim")
    assert through_the_shim(project, "--config", "b.yaml") == "python t.py --config b.yaml"


def test_the_shell_file_of_parse_options_is_still_sourced(project):
    project.write("big.conf", "lr=2\n")
    ported(project, f'config=\nlr=1\nunused=1\nopts=\n{PARSER}\npython t.py $lr "$config" "$opts"', "--shim")
    words = ["--config", "big.conf", "--unused", "2", "--opts", "--a 1"]
    assert through_the_shim(project, *words) == "python t.py 2 big.conf --a 1"


def test_a_variable_of_a_block_and_one_that_holds_flags_stay_flags(project):
    lines = 'opts="--a 1 --b 2"\nif [ -n "$GPU" ]; then nj=1; fast=true; else nj=2; fast=false; fi'
    ported(project, f"{lines}\n{PARSER}\npython t.py $opts $nj $fast", "--shim")
    assert through_the_shim(project) == "python t.py --a 1 --b 2 2 false"
    assert through_the_shim(project, "--opts", "--c 3", "--nj", "4", "--fast", "true") == "python t.py --c 3 4 true"


def test_the_case_of_a_flag_decides_with_dashes_too(project):
    ported(project, f"GPU_IDS=a\ngpu_ids=b\n{PARSER}\npython t.py $GPU_IDS $gpu_ids", "--shim")
    assert through_the_shim(project, "--GPU-IDS", "x") == "python t.py x b"


def test_a_flag_that_the_script_parses_itself_wins(project):
    script = """
        while [ $# -gt 0 ]; do
          case $1 in --workdir) out=$2; shift 2 ;; --smoke) size=tiny; shift ;; *) break ;; esac
        done
        python t.py $out $size "$@"
    """
    ported(project, script)
    assert argv_of(project, "--smoke", "--workdir", "w") == "python t.py w tiny"
    assert argv_of(project, "--device", "cpu") == "python t.py --device cpu"
    assert argv_of(project, "--config", "b.json") == "python t.py --config b.json"


def test_a_device_that_the_recipe_would_ignore_is_refused(project):
    ported(project, "python t.py --device cuda")
    assert_refused(project.repro("run", "recipe.py", "--device", "cpu"), "invalid option --device", "after `--`")


def test_a_released_port_takes_the_old_flags_and_its_own(project):
    project.write("recipe.py", RELEASED)
    project.write("b.yaml", "exit 9\n")
    assert argv_of(project, "--device", "cpu", "--config", "b.yaml") == "python t.py cpu b.yaml"
    assert argv_of(project, "--set-device", "cpu", "--set-config", "b.yaml") == "python t.py cpu b.yaml"


def test_the_proof_goes_through_the_shim(project, monkeypatch):
    monkeypatch.setattr(shim.Shim, "arguments", lambda self, words: ())
    with pytest.raises(Refusal, match="the proof fails with --device"):
        port_of(project, f"device=cuda\n{PARSER}\npython t.py $device")


def test_an_option_whose_effect_the_proof_did_not_see_is_named(project):
    made = port_of(project, 'MODE=a\n[ "$MODE" = a ] || exit 1\npython t.py $MODE')
    assert "--mode" in made.notes[0] and "--mode" not in made.compared

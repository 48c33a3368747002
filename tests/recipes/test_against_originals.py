"""The ports against the original scripts, which run under real bash in a sandbox."""

import os
import re
import shlex
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from repro.plan.environment import resulting_values
from repro.recipes import load_recipe
from repro.recipes.arguments import split_arguments
from repro.recipes.kit.options import options_of
from repro.recipes.planning import make_plan
from repro.run.summary import summarise
from tests.support.comparing import tidied
from tests.support.project import LEGACY
from tests.support.tools import oracle, shared_folder

ASCEND_SCRIPTS = tuple(f"/usr/local/Ascend/{folder}/set_env.sh" for folder in ("ascend-toolkit", "nnal/atb", "cann"))
few = settings(max_examples=max(25, settings.default.max_examples // 4))
names = st.from_regex(r"[a-z][a-z0-9_.-]{0,8}", fullmatch=True)
paths = st.lists(names, min_size=1, max_size=3).map("/".join)
places = st.integers(1, 64).flatmap(lambda nodes: st.tuples(st.just(nodes), st.integers(0, nodes - 1)))
ports = st.integers(1, 65535)


@pytest.fixture
def tree(tmp_path):
    oracle()
    for name, helper in [("shared", "parse_options.sh"), ("tools/utils/static_ps", "pglbox_util.sh")]:
        (tmp_path / name).mkdir(parents=True)
        shutil.copy(LEGACY / "shared" / helper, tmp_path / name)
    (tmp_path / "models/graph").mkdir(parents=True)
    return tmp_path.resolve()


def original(tree, script, args=(), env=None, edits=None):
    text = (shared_folder() / "originals" / os.path.basename(script)).read_text()
    for name, value in (edits or {}).items():
        text, count = re.subn(rf"(?m)^{name}=.*$", f"{name}={value}", text)
        assert count == 1
    (tree / script).write_text(text)
    return oracle().observe(tree, script, tuple(args), env, empty_files=ASCEND_SCRIPTS, timeout=120)


def assert_same_launch(tree, theirs, name, args, env):
    recipe = load_recipe(name)
    plan = make_plan(
        recipe, split_arguments([*args, "--workdir", str(tree)], options_of(recipe.options), False), env, tree
    )
    (ours,), (launch,) = plan.launches, theirs.launches
    assert tidied(ours.argv, resulting_values(ours.env, env), tree, env) == tidied(launch.argv, launch.env, tree, env)
    return plan


def as_options(values):
    return [word for name, value in values.items() for word in ("--" + name.lower().replace("_", "-"), str(value))]


@few
@given(
    names, places, ports, st.lists(st.integers(0, 15), min_size=1, max_size=8, unique=True), st.randoms(), st.booleans()
)
def test_zipformer(tree, address, place, port, gpus, random, underscores):
    pairs = [("master-addr", address), ("num-nodes", place[0]), ("node-rank", place[1]), ("master-port", port)]
    random.shuffle(pairs)
    args = [
        word for name, value in pairs for word in ("--" + (name.replace("-", "_") if underscores else name), str(value))
    ]
    env = {"CUDA_VISIBLE_DEVICES": ",".join(map(str, gpus))}
    theirs = original(tree, "run_multi_node_multi_gpu.sh", args, env)
    plan = assert_same_launch(tree, theirs, "zipformer", args, env)
    assert list(plan.status_lines) == theirs.stdout.splitlines()


@few
@given(
    st.fixed_dictionaries(
        {},
        optional={
            "nproc_per_node": st.integers(1, 16),
            "project_name": names,
            "experiment_name": names,
            "TRAIN_DATA": paths,
            "EVAL_DATA": paths,
            "MODEL_PATH": paths,
            "SAVE_PATH": paths,
        },
    )
)
def test_retool_sft(tree, edits):
    theirs = original(tree, "run_qwen3_4b_sft_npu.sh", edits=edits)
    assert_same_launch(tree, theirs, "retool-sft", [*as_options(edits), "--ascend-env", "none"], {})


@few
@given(
    places,
    st.fixed_dictionaries(
        {},
        optional={
            "NPUS_PER_NODE": st.integers(1, 16),
            "MASTER_ADDR": names,
            "MASTER_PORT": ports,
            "GBS": st.integers(1, 4096),
            "DATA_PATH": paths,
            "DATA_DIR": paths,
            "LOAD_PATH": paths,
            "SAVE_PATH": paths,
        },
    ),
)
def test_deepseek_ocr2(tree, place, edits):
    edits = {**edits, "NNODES": place[0], "NODE_RANK": place[1]}
    theirs = original(tree, "finetune_ocr2.sh", edits=edits)
    assert_same_launch(tree, theirs, "deepseek-ocr2", [*as_options(edits), "--ascend-env", "none"], {})


@few
@given(
    st.lists(st.tuples(st.integers(100, 500_000), st.integers(1, 10**7)), min_size=1, max_size=4), st.integers(1, 60)
)
def test_ocr2_summary_keeps_the_original_lines(tree, figures, repeats):
    (tree / "given.log").write_text(
        "".join(
            f"iteration {n:8d}/ 300 | learning rate: 1E-06 | global batch size: 8 | loss: 1.9E+00 "
            f"| elapsed time per iteration: {time / 100 + n:.2f} | tokens per sample: {tokens / 997}\n"
            for n, (time, tokens) in enumerate(figures * repeats, 1)
        )
    )
    (tree / "replay.sh").write_text("torchrun() { cat given.log; }\n")
    theirs = original(tree, "finetune_ocr2.sh", env={"BASH_ENV": str(tree / "replay.sh")})
    assert summarise(str(tree / "given.log"), 8)[:3] == theirs.stdout.splitlines()[-3:]


SEVERAL_NODES = {
    "MPI_NODE_NUM": "2",
    "PADDLE_TRAINER_ID": "1",
    "PADDLE_TRAINER_ENDPOINTS": "a:1,b:1",
    "PADDLE_CURRENT_ENDPOINT": "b:1",
}
environments = st.sampled_from([{}, SEVERAL_NODES, {**SEVERAL_NODES, "MPI_NODE_NUM": "1"}, {"LD_LIBRARY_PATH": "/lib"}])
CLEAN = {
    "gpus": ["[0]", "[0, 1, 2]"],
    "num_part": ["10", "1000"],
    "sage_mode": ["True", "False"],
    "metapath_split_opt": ["True", "true", "False"],
    "pretrained_model": ['""', "ernie-1.5B", '"ernie-10B"', "ernie-base"],
    "max_seq_len": ["64"],
    "sharding": ["True"],
}
QUIRKY = {
    "gpus": ["\n  - 0\n  - 1", '"0,1"', "[0] # gpus: 1"],
    "num_gpus": ["2"],
    "num_part": ['"1000"', "", "1000\r", "01000", "1000\t"],
    "sage_mode": ["true", '"True"', "True\r", "True # on"],
    "infer_sage_mode": ["False"],
    "pretrained_model": ["ernie-110B", "null", "'a 10B'"],
    "max_seq_len_b": ["7"],
    "sharding": ["False", "\n  sharding_degree: 2"],
}


def configs(choices, local_paths):
    lines = st.fixed_dictionaries(
        {"graph_data_local_path": st.sampled_from(local_paths)},
        optional={key: st.sampled_from(values) for key, values in choices.items()},
    )
    return lines.map(lambda values: "".join(f"{key}: {value}\n" for key, value in values.items()))


def assert_same_pglbox(tree, config, env, args):
    (tree / "models/graph/config.yaml").write_bytes(config.encode())
    theirs = original(tree, "tools/run_pglbox.sh", env=env)
    plan = assert_same_launch(tree, theirs, "pglbox", args, env)
    # The last line is the path of `python`, which we print as we launch it.
    assert "\n".join(plan.status_lines) == theirs.stdout.rsplit("\n", 2)[0], shlex.quote(config)
    return plan


@few
@given(configs(CLEAN, ['"./data/"', "/raid0/graph"]), environments)
def test_pglbox(tree, config, env):
    plan = assert_same_pglbox(tree, config, env, [])
    assert not [warning for warning in plan.warnings if "grep" in warning]


@settings(few, max_examples=few.max_examples * 2)
@given(
    configs({key: CLEAN.get(key, []) + QUIRKY.get(key, []) for key in CLEAN | QUIRKY}, ["./notraid01", "'./d'"]),
    environments,
)
def test_pglbox_grep_reader_keeps_every_quirk(tree, config, env):
    assert_same_pglbox(tree, config, env, ["--yaml-reader", "grep"])

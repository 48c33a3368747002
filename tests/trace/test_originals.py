"""Tracing each original gives its recipe's launch, but for the documented differences."""

import shutil

import pytest

from repro.diff.plans import compare
from tests.support.project import LEGACY, PLAIN_CONFIG
from tests.support.tools import need_sandbox, shared_folder

OLD_LINE = ["--master-addr", "127.0.0.1", "--node-rank", "1", "--num-nodes", "2"]
TIDIED_LIBRARY_PATHS = {
    "env LD_LIBRARY_PATH": (
        "'<WORKDIR>/dependency/cpython-3.10.0/lib::$LD_LIBRARY_PATH'",
        "'<WORKDIR>/dependency/cpython-3.10.0/lib:$LD_LIBRARY_PATH'",
    ),
    "env LD_PRELOAD": ("./dependency/libjemalloc.so", "'<WORKDIR>/dependency/libjemalloc.so'"),
}


@pytest.mark.parametrize(
    ("script", "recipe", "args", "differences"),
    [
        ("run_multi_node_multi_gpu.sh", "zipformer", OLD_LINE, {}),
        ("run_qwen3_4b_sft_npu.sh", "retool-sft", [], {}),
        ("finetune_ocr2.sh", "deepseek-ocr2", [], {}),
        ("tools/run_pglbox.sh", "pglbox", [], TIDIED_LIBRARY_PATHS),
    ],
)
def test_original_against_recipe(project, trace_script, script, recipe, args, differences):
    need_sandbox("namespaces")
    project.write(script, (shared_folder() / "originals" / script.rpartition("/")[2]).read_bytes())
    for folder in ("shared", "tools/utils/static_ps"):
        shutil.copytree(LEGACY / "shared", project.path / folder)
    project.config(PLAIN_CONFIG)
    plans = [
        trace_script(target, *args, env={"CUDA_VISIBLE_DEVICES": "0,1"}, cwd=project.path)
        for target in (script, recipe)
    ]
    assert len(plans[0].launches) == 1
    assert {found.name: (found.a, found.b) for found in compare(*plans)} == differences

"""The unedited upstream trainers on the CPU, each from a checkout that a variable names, and in a sandbox."""

import json
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.project import LEGACY, ROOT, succeeded
from tests.support.runs import shown
from tests.support.smoke import losses_of
from tests.support.tools import need_program, upstream

pytestmark = pytest.mark.cpu
STAND_INS = ROOT / "tests/support/cpu_stand_ins"
TINY_ZIPFORMER = """--max-duration 8 --num-buckets 2 --num-workers 0 --num-encoder-layers 1,1,1 --num-heads 2
    --feedforward-dim 64,96,64 --encoder-dim 32,48,32 --encoder-unmasked-dim 32,32,32 --downsampling-factor 1,4,2
    --cnn-module-kernel 15 --conv-feature-layers [(32,80,40),(32,8,8)] --num-classes 8
    --warmup-batches 5 --use-fp16 0"""


def copy_checkout(project, variable, *parts):
    """No CI has these repositories, so it skips there too."""
    if not os.environ.get(variable):
        pytest.skip(f"{variable} does not name a checkout")
    for part in parts:
        shutil.copytree(Path(os.environ[variable], part), project.path / part, ignore=broken_links)


def broken_links(folder, names):
    return [name for name in names if not Path(folder, name).exists()]


def in_a_sandbox(project, line, **details):
    files = ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp"]
    own = ["--ro-bind", ROOT, ROOT, "--bind", project.home, project.home, "--unshare-pid", "--unshare-net"]
    done = succeeded(
        project.run(need_program("bwrap"), *files, *own, "--die-with-parent", "bash", "-c", line, **details)
    )
    return done.stdout + done.stderr


def test_icefall_trains_and_resumes_on_two_nodes_through_the_old_command_line(project):
    copy_checkout(project, "REPRO_ICEFALL", "icefall", "egs/librilight/SSL")
    recipe, data = project.path / "egs/librilight/SSL", project.path / "data"
    prepare = [sys.executable, "-m", "repro.smoke.zipformer.prepare", project.path, "--manifest-dir", data]
    succeeded(project.run(*prepare))
    for size in ("medium", "large"):
        (data / f"{size}_split").mkdir()
        shutil.copy(
            data / "librispeech_cuts_dev-clean.jsonl.gz", data / f"{size}_split/librilight_cuts_{size}.0.jsonl.gz"
        )
    search = [project.path, STAND_INS / "icefall", upstream("icefall")]
    env = {"PYTHONPATH": ":".join(map(str, search)), "CUDA_VISIBLE_DEVICES": "0", "OMP_NUM_THREADS": "1"}
    env["PATH"] = f"{Path(sys.executable).parent}:{project.env['PATH']}"

    def on_two_nodes(*options):
        script = [LEGACY / "run_multi_node_multi_gpu.sh", "--master-addr", "127.0.0.1", "--num-nodes", 2, *options]
        own = ["--", *TINY_ZIPFORMER.split(), "--manifest-dir", data]
        first, second = (shlex.join(map(str, [*script, "--node-rank", rank, *own])) for rank in (0, 1))
        return in_a_sandbox(project, f"{second} & {first} && wait $!", cwd=recipe, env=env)

    log = on_two_nodes("--num-epochs", 2)
    assert "(0/2) Epoch 2" in log and "(1/2) Epoch 2" in log
    resumed = on_two_nodes("--num-epochs", 3, "--start-epoch", 3)
    before, after = (
        list(map(float, re.findall(r"\(0/2\) Epoch .*? loss\[loss=([\d.]+)", one))) for one in (log, resumed)
    )
    print("losses:", before, "and after the resume:", after)
    assert "Epoch 2," not in resumed and after[0] < 0.5 * before[0]
    assert (recipe / "zipformer/exp_pretrain/epoch-3.pt").exists()


def test_mindspeed_mm_trains_on_two_ranks(project):
    copy_checkout(project, "REPRO_MINDSPEED_MM", "examples/deepseekocr", "examples/deepseekocr2")
    programs = upstream("verl") / "bin"
    from repro.smoke.retool_sft.prepare import write_inputs

    write_inputs(project.path)
    prepare = [sys.executable, "-m", "repro.smoke.deepseek_ocr2.prepare", project.path / "ocr"]
    succeeded(project.run(*prepare, "--data-path", "ocr/data/output.jsonl", "--load=.", "--save=."))
    make = """import tiny_ocr as m, transformers as t
tokenizer = t.AutoTokenizer.from_pretrained("model")
tokenizer.add_tokens(["<image>"]); tokenizer.save_pretrained("tiny")
m.Config.register_for_auto_class(), m.Model.register_for_auto_class()
m.Model(m.Config(tie_word_embeddings=False)).save_pretrained("tiny")"""
    succeeded(project.run(programs / "python", "-c", make, env={"PYTHONPATH": STAND_INS / "ocr_model"}))

    command = ["-m", "repro", "deepseek-ocr2", "--ascend-env=none", "--npus-per-node=2", "--gbs=2", "--load-path=tiny"]
    command += ["--data-path=ocr/data/output.jsonl", "--", "--train-iters=12", "--lr=2e-2", "--num-workers=0"]
    env = {"PYTHONPATH": f"{project.path}:{STAND_INS / 'mindspeed'}", "PATH": f"{programs}:{project.env['PATH']}"}
    log = in_a_sandbox(project, shlex.join([sys.executable, *command]), env={**env, "HF_HUB_OFFLINE": "1"})
    losses = losses_of("deepseek-ocr2", log)
    print("losses:", losses)
    assert len(losses) == 12 and losses[-1] < 0.8 * losses[0]
    assert "Average Samples per Second" in log and shown(project)["last_step"] == 12


PARSES = """import json, sys
sys.path.insert(0, "tools")
import static_pglbox_trainer as trainer
sys.argv = sys.argv[1:]
config = trainer.parse_args()
print("parsed", json.dumps([config.gpus, config.epochs]))"""


def test_pglbox_parses_the_config_as_the_recipe_has_read_it(project):
    copy_checkout(project, "REPRO_PADDLEREC", "tools", "models/graph")
    configs = [path for path in sorted(project.path.glob("models/graph/*.yaml")) if "meta_path" in path.read_text()]
    assert configs
    for config in configs:
        launch = project.launch("pglbox", "--config-file", config, "--", "-o", "epochs=3")
        line = shlex.join([sys.executable, "-c", PARSES, *launch["argv"][2:]])
        own = {name: value for name, value in launch["env"].items() if name not in ("PATH", "LD_PRELOAD")}
        log = in_a_sandbox(project, line, env={**own, "PYTHONPATH": f"{STAND_INS / 'pglbox'}:{upstream('icefall')}"})
        gpus, epochs = json.loads(re.search(r"(?m)^parsed (.*)", log)[1])
        assert (",".join(map(str, gpus)), epochs) == (own["FLAGS_selected_gpus"], 3), config.name

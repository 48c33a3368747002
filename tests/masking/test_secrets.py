import pytest

from repro.masking.secrets import is_secret_name, mask_argv
from tests.support.project import RETOOL, succeeded

SECRETS = (
    "--env",
    "HF_TOKEN=s3cret-1",
    "--env",
    "PROXY=http://me:s3cret-2@proxy",
    "--",
    "+a.api_key=s3cret-3",
    "--password",
    "s3cret-4",
)


@pytest.mark.parametrize(
    "name", ["HF_TOKEN", "WANDB_API_KEY", "AWS_SECRET_ACCESS_KEY", "graph_data_fs_ugi", "--hub-token", "+db.password"]
)
def test_secret_names(name):
    assert is_secret_name(name)


@pytest.mark.parametrize(
    "name", ["TOKENIZERS_PARALLELISM", "data.multiturn.messages_key", "--max-tokens", "pad_token", "key"]
)
def test_plain_names(name):
    assert not is_secret_name(name)


def test_a_switch_or_a_count_is_no_secret(project):
    args = ["--use_patch_token", "False", "--bf16", "False", "+data.batch_token=16384"]
    launch = project.launch(*RETOOL, "--env", "USE_TOKEN=false", "--", *args)
    assert set(args) <= set(launch["argv"])
    assert launch["env"]["USE_TOKEN"] == "false"


@pytest.mark.parametrize("form", ["text", "json", "shell"])
def test_no_form_prints_a_secret(project, form):
    done = succeeded(project.repro(*RETOOL, "--format", form, "--shell", "bash", *SECRETS))
    assert "HF_TOKEN" in done.stdout + done.stderr
    assert "s3cret" not in done.stdout + done.stderr


def test_the_trainer_gets_its_secrets_and_the_log_does_not(project):
    echoes = """
    import os, sys
    seen = [os.environ[name] for name in ("HF_TOKEN", "PROXY", "WANDB_API_KEY")] + sys.argv[-3:]
    print(seen, str(seen).count("s3cret"))
    """
    project.checkout("retool-sft", echoes)
    done = succeeded(project.repro(*RETOOL, *SECRETS, env={"WANDB_API_KEY": "s3cret-5"}))
    assert done.stdout.endswith(" 5\n")
    assert "s3cret" not in done.stdout + done.stderr + next(project.path.glob("log/*/*.log")).read_text()


def test_a_token_after_a_stray_equals_sign_is_masked():
    assert mask_argv(["t.py", "hub", "=hf_" + "a" * 20]) == ["t.py", "hub", "=***"]

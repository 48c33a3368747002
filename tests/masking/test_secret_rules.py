"""What counts as a secret, what as harmless, and what is found in text."""

import random
import string

import pytest

from repro.masking.secrets import is_harmless, is_secret, mask_argv, mask_source, mask_text, secret_values
from tests.support.planted import TOKENS, made_up

VALUE = made_up(28)


@pytest.mark.parametrize(
    "word",
    [
        *("--placeholder_token=<cat-toy>", "--initializer_token=toy", "--my_token=<|think|>", "--eos_token=</s>"),
        *("--metric_key=eval_top1", "--best_key=val/acc_top5", "data.prompt_key=question_v2", "--key=eval/pass@1"),
        *("--token_type=wordpiece", "--max_token_len=4096", "--loss_per_token=0.25", "--first_pass=beam_search"),
        *("--tokenizer=Qwen/Qwen2.5-7B", "--hf_token_file=/run/secrets/hf", "--use_auth_token=True", "--num_pass=20"),
        *("--revision=" + made_up(40, "0123456789abcdef"), "--repo=ssh://git@example.invalid/a.git"),
        *("--task=task-specific-finetuning-of-large-models", "--cache=hf_datasets_cache_for_pretraining"),
        *("--url=https://example.invalid/a?sort_key=name&page=2", "--data=abfss://box@account.invalid/train"),
        *("--model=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", "--name=sk-learn-baseline-with-more-features"),
    ],
)
def test_a_harmless_setting_stays(word):
    for argv in (["t.py", word], ["t.py", *word.split("=", 1)]):
        assert mask_argv(argv) == argv
        assert not secret_values(argv, {})


@pytest.mark.parametrize(
    "name",
    ["--hfToken", "--HFTOKEN", "--apiKey", "--oss-sk", "--token_write", "-password", "--key", "--auth", "--data_key"],
)
def test_a_flag_with_a_hint_hides_a_random_value(name):
    assert mask_argv(["t.py", name, VALUE, f"{name}={VALUE}"]) == ["t.py", name, "***", f"{name}=***"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("CUDA_VISIBLE_DEVICES", "0,1"), ("CUBLAS_WORKSPACE_CONFIG", ":4096:8"), ("LR", "1e-5"), ("EMPTY", "")),
        *(("NCCL_IB_HCA", "^mlx5_0:1,mlx5_1"), ("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")),
        *(("TORCH_CUDA_ARCH_LIST", "8.0;8.6+PTX"), ("XLA_FLAGS", "--xla_gpu_deterministic_ops=true --xla_dump_to=/a")),
        *(("TOKENIZERS_PARALLELISM", "false"), ("MAX_TOKENS", "4096"), ("METRIC_KEY", "eval_top1"), ("USE_AUTH", "1")),
        *(("MODEL", "meta-llama/Llama-3.1-8B-Instruct"), ("HF_ENDPOINT", "https://mirror.invalid"), ("PWD", "/a")),
        *(("PATH", f"/nix/store/{VALUE}/bin:/mnt/c/Program Files (x86)"), ("OUT", f"runs/{VALUE}")),
        *(("MASTER_ADDR", "job-7d9f8b6c5d-x2k4p"), ("HF_TOKEN_PATH", "/run/hf"), ("OPTIONS", '{"layers": [1, 2]}')),
        *(("GIT_COMMIT", made_up(40, "0123456789abcdef")), ("LANG", "C.UTF-8"), ("EXP", "sft_lr1e4bs32_20260101")),
    ],
)
def test_a_harmless_variable(name, value):
    assert is_harmless(name, value)
    assert not secret_values((), {name: value})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("THING", VALUE), ("RUN_NAME", VALUE), ("THING", "Tr0ub4dor&3"), ("THING", "correct horse battery staple")),
        *(("SSHPASS", "banana"), ("OSS_SK", "banana"), ("DB_PIN", "123456"), ("DB_PASS", "1234"), ("THING", "9" * 30)),
        *(("ARGS", "--password banana"), ("DB", "postgres://me:banana@host/db"), ("DB", "Server=a;Pwd=banana")),
        *(("HOOK", f"https://chat.invalid/hooks/{VALUE}"), ("THING", f"/data/{TOKENS['github']}"), ("THING", "a\nb")),
        *(("THING", "me:banana@host"), ("THING", "3f2b8c1e-1111-4222-8333-123456789012")),
    ],
)
def test_a_variable_that_is_not_plainly_harmless(name, value):
    assert not is_harmless(name, value)


@pytest.mark.parametrize(
    "alphabet",
    ["0123456789abcdef", string.ascii_letters + string.digits + "+/", string.ascii_letters + string.digits + "-_"],
)
def test_random_values_are_not_taken_for_words_or_paths(alphabet):
    draw = random.Random(0)
    values = ["".join(draw.choices(alphabet, k=draw.randint(24, 64))) for _ in range(2000)]
    assert [value for value in values if is_harmless("THING", value) or not is_secret("--key", value)] == []


@pytest.mark.parametrize("kind", TOKENS)
def test_a_token_is_found_by_its_shape(kind):
    assert mask_text(f"use ({TOKENS[kind]}) here") == "use (***) here"


@pytest.mark.parametrize(
    "line",
    [
        *('os.environ["WANDB_API_KEY"] = "{}"', 'os.environ.setdefault("MY_KEY", "{}")', 'wandb.login(key="{}")'),
        *('login("{}")', 'api_key: str = "{}"', 'add("--api-key", type=str, default="{}")', "# my token is {}"),
        *('headers = {{"Authorization": "Bearer {}"}}', 'get(url, auth=("me", "{}"))', 'url = "https://{}@host/1"'),
    ],
)
def test_a_secret_in_python(line):
    assert mask_source(line.format(VALUE), "a.py") == line.format("***").replace("Bearer ", "")


@pytest.mark.parametrize(
    "line",
    [
        *("export DB_PASSWORD={}", "password: {}", "password = {}  # old", 'PASSWORD="${{PASSWORD:-{}}}"'),
        *("train --password {} --lr 1", "sshpass -p {} ssh host", "curl -u me:{} host", "redis://:{}@host"),
        *("{{'db_password': '{}'}}", "machine host login me password {}", "docker login -u me -p {}"),
    ],
)
def test_a_plain_password_in_other_text(line):
    assert "banana" not in mask_source(line.format("banana"), "a.sh")


def test_source_without_a_secret_is_left_as_it_is():
    source = """
token = tokenizer.eos_token
client = Client(api_key=args.api_key, password=password)
secret = os.environ["SECRET"]
fields = ["password", "username"]
for key in Qwen2VLForConditionalGeneration.keys(): pass
"""
    assert mask_source(source, "a.py") == source


def test_a_short_numeric_password_alters_no_other_number():
    text = "--steps 123456 --lr 0.123456 --password=123456"
    assert mask_text(text, ["123456"]) == "--steps 123456 --lr 0.123456 --password=***"
    assert mask_text("0.1234567890123 1234567890123", ["1234567890123"]) == "0.1234567890123 ***"

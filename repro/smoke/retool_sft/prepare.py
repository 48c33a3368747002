"""Generates the conversations, a byte-level tokenizer and the config of a tiny Qwen3."""

from __future__ import annotations

import json
import random
import sys
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from repro.errors import guarded
from repro.smoke.files import replacing, write_text
from repro.smoke.retool_sft import config, conversations

_SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
_CHAT_TEMPLATE = (
    "{% if tools %}<|im_start|>tools\n{% for tool in tools %}{{ tool.function.name }} {% endfor %}<|im_end|>{% endif %}"
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_QWEN3 = {
    "architectures": ["Qwen3ForCausalLM"],
    "model_type": "qwen3",
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 2048,
    "tie_word_embeddings": True,
}


def main() -> int:
    folder, settings = Path(sys.argv[1]), config.load(sys.argv[2:])
    write_inputs(folder)
    for files in (settings.data.train_files, settings.data.val_files):
        conversations.read(files, settings.data.multiturn)
    return 0


def write_inputs(folder: Path) -> None:
    draw = random.Random(0)
    for name, count in (("train", 256), ("val", 32)):
        with replacing(folder / f"data/{name}.parquet") as file:
            pyarrow.parquet.write_table(pyarrow.Table.from_pylist([_conversation(draw) for _ in range(count)]), file)

    vocabulary = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *_SPECIAL_TOKENS]
    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(vocabulary)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.add_special_tokens(_SPECIAL_TOKENS)
    padding, _, end = _SPECIAL_TOKENS
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": padding, "eos_token": end}
    write_text(folder / "model/tokenizer.json", tokenizer.to_str())
    write_text(folder / "model/tokenizer_config.json", json.dumps({**settings, "chat_template": _CHAT_TEMPLATE}))
    write_text(folder / "model/config.json", json.dumps({**_QWEN3, "vocab_size": len(vocabulary)}))


def _conversation(draw: random.Random) -> dict[str, Any]:
    a, b = draw.randrange(10), draw.randrange(10)
    turns = [("user", f"Add {a} and {b}."), ("assistant", f"<code>print({a}+{b})</code>")]
    turns += [("tool", str(a + b)), ("assistant", f"The sum is {a + b}.")]
    return {
        "messages": [{"role": role, "content": content} for role, content in turns],
        "tools": [{"type": "function", "function": {"name": "python"}}],
    }


if __name__ == "__main__":
    sys.exit(guarded(main))

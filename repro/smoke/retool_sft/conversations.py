"""Reading multi-turn Parquet, and marking the tokens that the assistant wrote."""

from __future__ import annotations

from typing import Any, NamedTuple

import pyarrow
import pyarrow.parquet

from repro.errors import ReproError

ROW_LIMIT = 20_000


class Conversation(NamedTuple):
    place: str
    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]] | None


class Example(NamedTuple):
    tokens: list[int]
    is_trained: list[bool]


def read(files: Any, keys: Any) -> list[Conversation]:
    return [row for path in ([files] if isinstance(files, str) else files) for row in _read_file(str(path), keys)]


def _read_file(path: str, keys: Any) -> list[Conversation]:
    try:
        parquet = pyarrow.parquet.ParquetFile(path)
        if parquet.metadata.num_rows > ROW_LIMIT:
            raise ReproError(f"{path} has over {ROW_LIMIT:,} rows, the limit of a smoke run; pass a sample")
        columns = parquet.schema_arrow.names
        if keys.messages_key not in columns:
            raise ReproError(
                f"{path} has no column {keys.messages_key!r}, only {columns}; set data.multiturn.messages_key"
            )
        rows = parquet.read([name for name in (keys.messages_key, keys.tools_key) if name in columns]).to_pylist()
    except (OSError, pyarrow.ArrowException) as error:
        raise ReproError(f"cannot read {path} as Parquet: {error}") from None
    found = [
        Conversation(f"{path}, row {n}", row[keys.messages_key], row.get(keys.tools_key)) for n, row in enumerate(rows)
    ]
    for place, messages, _ in found:
        roles = [turn.get("role") if isinstance(turn, dict) else None for turn in messages or ()]
        if roles[roles[:1] == ["system"] :][:2] != ["user", "assistant"]:
            raise ReproError(
                f"{place}: messages must be a list of role and content that starts [system,] user, assistant"
            )
    return found


def encode(conversation: Conversation, tokenizer: Any, max_length: int, truncation: str) -> Example:
    place, messages, tools = conversation

    def tokens_of(count: int, with_prompt: bool = False) -> list[int]:
        text = tokenizer.apply_chat_template(
            messages[:count], tools=tools, add_generation_prompt=with_prompt, tokenize=False
        )
        return tokenizer.encode(text, add_special_tokens=False)

    tokens = tokens_of(len(messages))
    is_trained = [False] * len(tokens)
    for index, message in enumerate(messages):
        if message["role"] == "assistant":
            # The role's header belongs to the prompt; the end-of-turn token is the assistant's.
            for position in range(len(tokens_of(index, with_prompt=True)), min(len(tokens_of(index + 1)), len(tokens))):
                is_trained[position] = True
    if len(tokens) > max_length and truncation == "error":
        raise ReproError(
            f"{place} has {len(tokens)} tokens; raise data.max_length={max_length}, or set data.truncation=right"
        )
    kept = slice(-max_length, None) if truncation == "left" else slice(max_length)
    return Example(tokens[kept], is_trained[kept])

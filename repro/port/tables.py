"""Laying out a command's words, so that each flag stands beside its value, and each program's flags apart."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from repro.launch.argv import is_flag
from repro.launch.command import CommandLine
from repro.launch.launchers import PYTHON
from repro.port.python_text import Group, Value, as_text, as_word, operand, string
from repro.recipes.common_options import is_data_file

# Fewer make a table only where the words do not fit on one line.
_LEAST_IN_A_TABLE = 3
_ONE_LINE = 76
# A variable of such a name holds further flags, rather than the value of the flag before it.
_HOLDS_FLAGS = r"(?i)arg|opt(?!ions\.|im)|flag|extra|param|cmd"


class Item(NamedTuple):
    value: Value
    # Whether it stands for any number of words.
    is_many: bool = False
    # Where it is `key=value`, the two.
    pair: tuple[str, Value] | None = None

    def code(self, as_texts: bool) -> str:
        if self.is_many:
            return f"*{operand(self.value.code)}"
        return as_text(self.value).code if as_texts else as_word(self.value)


class _Row(NamedTuple):
    # "Flags" or "Overrides"; empty for a word that stands alone.
    table: str
    key: str
    value: str
    items: Sequence[Item]


def members(items: Sequence[Item], as_texts: bool = False) -> list[str | Group]:
    """Return the members of a Python list, in which runs of flags and of Hydra keys are tables."""
    is_long = len(", ".join(item.code(as_texts) for item in items)) > _ONE_LINE
    result: list[str | Group] = []
    for rows in _runs(_rows(items)):
        is_large = len(rows) >= _LEAST_IN_A_TABLE
        would_be_parted = is_long and any(len(row.items) > 1 for row in rows)
        if rows[0].table and (is_large or would_be_parted):
            entries = [f"{string(row.key)}: {row.value}" for row in rows]
            result.append(Group(f"*{rows[0].table}(", [Group("{", entries, "}", explode=is_large)], ")"))
        else:
            result += [item.code(as_texts) for row in rows for item in row.items]
    return result


def _runs(rows: Iterator[_Row]) -> list[list[_Row]]:
    """A repeated key begins another table."""
    runs: list[list[_Row]] = []
    for row in rows:
        if runs and runs[-1][0].table == row.table and all(row.key != other.key for other in runs[-1]):
            runs[-1].append(row)
        else:
            runs.append([row])
    return runs


def _rows(items: Sequence[Item]) -> Iterator[_Row]:
    programs, index = _programs(items), 0
    while index < len(items):
        item, text = items[index], items[index].value.text or ""
        if index not in programs and is_flag(text) and "=" not in text:
            end = min((at for at in programs if at > index), default=len(items))
            values = _values(text, items[index + 1 : end])
            row = _Row("Flags", text, _shown_values(values), [item, *values])
        elif index not in programs and item.pair:
            row = _Row("Overrides", item.pair[0], _shown(item.pair[1]), [item])
        else:
            row = _Row("", "", "", [item])
        yield row
        index += len(row.items)


def _programs(items: Sequence[Item]) -> set[int]:
    """Return the places of the launchers and of the trainer, with the `-m` or the `-u` before one."""
    if not items or _looks_like_a_flag(items[0]):
        return set()
    command = CommandLine(list(map(_stand_in, items)), {})
    if command.body:
        return set()
    places = {starter.at for starter in command.starters}
    if command.trainer:
        places.add(command.arguments_at - 1)
    for starter in command.starters:
        own = (one for one in starter.options if starter.launcher is PYTHON or one.name in ("-m", "--module"))
        places |= {option.at for option in own if len(option.words) == 1}
    return places


def _stand_in(item: Item) -> str:
    """Return a word that a launcher would read as it reads the item."""
    if item.value.text is not None:
        return item.value.text
    if _looks_like_a_flag(item) or (item.is_many and not _may_be_a_value(item)):
        return "--flags=1"
    return "word.py" if re.search(r'\.py"\)?$', item.value.code) else "word"


def _looks_like_a_flag(item: Item) -> bool:
    return is_flag(item.value.text or "") or bool(re.match(r"""(split\()?f?["']--?[A-Za-z]""", item.value.code))


def _may_be_a_value(item: Item) -> bool:
    if _looks_like_a_flag(item) or item.value.text == "--":
        return False
    if not item.is_many:
        return True
    code = item.value.code.replace("script.argument(", "(")
    return bool(re.match(r'split\((?!" "\.join)|script\.glob\(', code)) and not re.search(_HOLDS_FLAGS, code)


def _values(flag: str, following: Sequence[Item]) -> Sequence[Item]:
    if not following or not _may_be_a_value(following[0]):
        return []
    first, count = following[0], 1
    for item in following[1:] if flag.startswith("--") and not first.is_many else ():
        # As in `--lr 1 config.yaml`, where it is the trainer's own word.
        is_a_config = is_data_file(item.value.text or "") and not is_data_file(first.value.text or "")
        if item.is_many or item.pair or is_a_config or not _may_be_a_value(item):
            break
        count += 1
    return following[:count]


def _shown_values(values: Sequence[Item]) -> str:
    if len(values) != 1:
        return f"Words([{', '.join(item.code(as_texts=True) for item in values)}])" if values else "None"
    (item,) = values
    return f"Words({item.value.code})" if item.value.code.startswith("script.glob(") else _shown(item.value)


def _shown(value: Value) -> str:
    if value.text is not None and re.fullmatch(r"0|-?[1-9][0-9]{0,17}", value.text):
        return value.text
    return as_word(value)

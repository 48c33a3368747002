"""A command's words as the members of a Python list."""

from __future__ import annotations

import re
from collections.abc import Sequence

from repro.launch.argv import is_key
from repro.masking.secrets import secret_values
from repro.port.expansions import Expander, with_home
from repro.port.python_text import Group, Value, as_text, constant, joined
from repro.port.syntax import Uncovered
from repro.port.tables import Item, members
from repro.port.words import Piece, pieces

_MOST_FROM_BRACES = 200
_BRACES = r"(?<!\$)\{(?:([^{}$]*,[^{}$]*)|(0|[1-9]\d{0,8})\.\.([1-9]\d{0,8}))\}"


def items_of(words: Sequence[str], expander: Expander, in_array: bool = False) -> list[Item]:
    words = [one for word in words for one in _without_braces(word)]
    found = [_item(with_home(pieces(word), False, not in_array), expander) for word in words if pieces(word)]
    if secret_values([item.value.text or "$" for item in found] or [""], {}):
        raise Uncovered("a secret written into a command")
    return found


def argv_of(words: Sequence[str], expander: Expander) -> Group:
    return Group("[", members(items_of(words, expander)), "]")


def needs_the_shell(word: str) -> bool:
    """For a pattern of file names or a process substitution."""
    return bool(re.search(r"[*?]|^[<>]\(", _bare(pieces(word))))


def _bare(found: Sequence[Piece]) -> str:
    return "".join(piece.text if piece.kind == "text" and not piece.quoted else "_" for piece in found)


def _without_braces(word: str) -> list[str]:
    if re.search(r"[\"'\\`(]", word) or not (match := re.search(_BRACES, word)):
        return [word]
    parts = match[1].split(",") if match[1] else range(int(match[2]), int(match[3]) + 1)
    endings = _without_braces(word[match.end() :])
    if not 0 < len(parts) * len(endings) <= _MOST_FROM_BRACES or re.search(r"(?<!\$)\{", word[: match.start()]):
        raise Uncovered("this brace expansion")
    return [f"{word[: match.start()]}{part}{ending}" for part in parts for ending in endings]


def items_in_text(found: Sequence[Piece], expander: Expander) -> list[Item]:
    """Those that a text such as `ARGS="--a $A --b 1"` falls into."""
    words: list[list[Piece]] = [[]]
    for piece in found:
        if piece.kind != "text":
            words[-1].append(piece._replace(quoted=False))
            continue
        for index, part in enumerate(re.split(r"[ \t\n]+", piece.text)):
            words += [[]] if index else []
            words[-1] += [Piece("text", part, True)] if part else []
    return [_item(word, expander) for word in words if word]


def holds_glob(word: str) -> bool:
    """Only what looks like files, since a pattern that matches none stays as it is."""
    texts = " ".join(piece.text for piece in pieces(word) if piece.kind == "text").split()
    return any(re.search(r"/.*\*|\*.*/|\*\.\w+$", text) and "=" not in text for text in texts)


def _item(found: Sequence[Piece], expander: Expander) -> Item:
    bare = _bare(found)
    if re.search(r"\{[^{}]*(,|\.\.)[^{}]*\}", bare):
        raise Uncovered("this brace expansion")
    if re.match(r"[<>]\(", bare):
        raise Uncovered("a process substitution")
    named = {piece.text for piece in found if piece.kind == "parameter" and not piece.quoted}
    item = _unglobbed(found, expander)
    if "=" in bare or not (re.search(r"[*?]", bare) or named & expander.scope.facts.globs):
        return item
    expander.scope.look_at_results()
    return Item(Value(f"script.glob({item.code(as_texts=True)})"), is_many=True)


def _unglobbed(found: Sequence[Piece], expander: Expander) -> Item:
    values = [expander.piece(piece, as_words=len(found) == 1 and not piece.quoted) for piece in found]
    lists = [piece for piece, value in zip(found, values, strict=True) if value.type == "list"]
    if len(found) == 1 and lists and not (found[0].quoted and re.match(r"\*|\w+\[\*", found[0].text)):
        # Splitting the caller's arguments once more would only break those with a space.
        is_split = found[0].quoted or values[0].is_plain or re.match(r"[@*]", found[0].text)
        return Item(values[0] if is_split else Value(f"split({as_text(values[0]).code})"), is_many=True)
    if any(piece.quoted and re.match(r"@|\w+\[@", piece.text) for piece in lists):
        raise Uncovered("an array joined to other text")
    splits = [
        not p.quoted and p.kind != "text" and v.type in ("str", "list") and not v.is_plain
        for p, v in zip(found, values, strict=True)
    ]
    whole = joined(values)
    if any(splits):
        if any(
            not split and value.type == "str" and re.search(r"\s", value.text or "")
            for split, value in zip(splits, values, strict=True)
        ):
            return Item(whole)
        if not any(piece.quoted and not value.is_plain for piece, value in zip(found, values, strict=True)):
            return Item(Value(f"split({as_text(whole).code})"), is_many=True)
    key, equals, rest = (values[0].text or "").partition("=")
    return Item(whole, pair=(key, joined([constant(rest), *values[1:]])) if equals and is_key(f"{key}=") else None)

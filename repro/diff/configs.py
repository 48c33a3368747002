"""The differences between two launches' configs: by key, or by line where a file has no keys."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import zip_longest

from repro.compat.numbers import is_same_fraction
from repro.launch.configs.document import TOO_LARGE
from repro.launch.configs.files import YAML_ENDINGS, ending_of
from repro.masking.secret_search import is_written_secret
from repro.masking.secrets import MASK, mask_source
from repro.plan import ConfigFile, Launch

Found = tuple[str, str | None, str | None]
# Matching lines takes quadratic time, so in longer texts they are paired by their numbers.
_MOST_MATCHED_LINES = 2000


def config_differences(left: Launch | None, right: Launch | None) -> Iterator[Found]:
    """Nothing where either plan does not cover its configs."""
    if not left or not right or left.configs is None or right.configs is None:
        return
    for a, b in _paired(left.configs, right.configs):
        if a and b:
            yield from _of_files(_name_of_both(_name(a, left), _name(b, right)), a, b)
        elif a:
            yield _name(a, left), "", None
        elif b:
            yield _name(b, right), None, ""


def _of_files(name: str, a: ConfigFile, b: ConfigFile) -> Iterator[Found]:
    if TOO_LARGE in (a.text, b.text) and a.text.startswith(TOO_LARGE) and b.text.startswith(TOO_LARGE):
        # A record has only its fingerprint.
        return
    if a.values is not None and b.values is not None:
        yield from _by_key(name, dict(a.values), dict(b.values))
    elif a.values is None and b.values is None:
        # An earlier release may have left a secret that is masked today.
        left, right = (mask_source(one.text, one.path) if MASK in a.text + b.text else one.text for one in (a, b))
        yield from _by_line(name, left.splitlines(), right.splitlines())
    else:
        parsed, broken = "keys and values", "text that does not parse"
        yield (name, broken, parsed) if a.values is None else (name, parsed, broken)


def _name(config: ConfigFile, launch: Launch) -> str:
    return config.path.removeprefix(f"{launch.cwd}/").removeprefix("<WORKDIR>/")


def _name_of_both(a: str, b: str) -> str:
    """A test run's copy goes by the name of the user's own file."""
    return min(b, a, key=len) if os.path.basename(a) == os.path.basename(b) else b


def _paired(a: Sequence[ConfigFile], b: Sequence[ConfigFile]) -> Iterator[tuple[ConfigFile | None, ConfigFile | None]]:
    """By path; the others by what names them, as where `--config a.yaml` became `--config b.yaml`."""
    unpaired = list(b)
    same = {config.path for config in a} & {config.path for config in b}
    for left in a:
        if left.path in same:
            right = next((one for one in unpaired if one.path == left.path), None)
        else:
            right = next((one for one in unpaired if one.path not in same and one.named_by == left.named_by), None)
        if right:
            unpaired.remove(right)
        yield left, right
    yield from ((None, right) for right in unpaired)


def _by_key(name: str, a: dict[str, str], b: dict[str, str]) -> Iterator[Found]:
    for key in {**a, **b}:
        if key not in a or key not in b or not (_is_same(a[key], b[key], name) or _is_masked(key, a, b)):
            yield f"{name}: {key}", a.get(key), b.get(key)


def _is_masked(key: str, a: dict[str, str], b: dict[str, str]) -> bool:
    """Return whether one value is the mask, and the other a secret that an earlier release left in clear."""
    name = a.get(f"{key.removesuffix('value')}name", key) if key.endswith(".value") else key
    return MASK in (a[key], b[key]) and is_written_secret(name, b[key] if a[key] == MASK else a[key])


def _is_same(a: str, b: str, name: str) -> bool:
    if a == b or not is_same_fraction(a, b):
        return a == b
    if ending_of(name) not in YAML_ENDINGS:
        return True
    from repro.launch.configs.yaml_reader import is_number_as_text

    return is_number_as_text(a) == is_number_as_text(b)


def _by_line(name: str, left: list[str], right: list[str]) -> Iterator[Found]:
    spans = [(0, len(left), 0, len(right))]
    if max(len(left), len(right)) <= _MOST_MATCHED_LINES:
        spans = [opcode[1:] for opcode in SequenceMatcher(None, left, right).get_opcodes() if opcode[0] != "equal"]
    for a0, a1, b0, b1 in spans:
        for offset, (before, after) in enumerate(zip_longest(left[a0:a1], right[b0:b1])):
            if before != after:
                yield f"{name}: line {(a0 if after is None else b0) + offset + 1}", before, after

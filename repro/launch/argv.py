"""The one parser of a command line. It is lossless: the arguments' words, in order, are the words that it was given."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from typing import Literal, NamedTuple

from repro.compat.numbers import as_float
from repro.launch.roles import FOLDERS, Role, role_of, words_of

_FLAG = re.compile(r"--?[A-Za-z][\w.+-]*")
_KEY = re.compile(r"\+{0,2}[A-Za-z_][\w.@/-]*=|~[A-Za-z_][\w.@/-]*(=|$)")
# They take `key=value` words, as in Paddle's `-o a=1`.
_TAKE_KEYS = ("-o", "--opt", "--opts", "--options", "--cfg-options", "--set", "--override", "--overrides")
BOOLEANS = ("true", "false")


class Argument(NamedTuple):
    """A flag with the words up to the next one, a Hydra key, or a word that stands alone."""

    kind: Literal["flag", "key", "positional"]
    words: tuple[str, ...]
    # The index of its first word.
    at: int
    # One name for all its spellings: `--save-dir` for `--save_dir`, and `trainer.seed` for `+trainer.seed`.
    name: str
    # As it was typed.
    spelling: str
    values: tuple[str, ...]

    @property
    def end(self) -> int:
        return self.at + len(self.words)

    @property
    def is_attached(self) -> bool:
        """Whether its first value is in the word of its name."""
        return len(self.values) == len(self.words)

    @property
    def own_values(self) -> tuple[str, ...]:
        """Without the positional words that only follow it, as in `--epochs 90 /data/images`."""
        values, role = self.values, role_of(self.name)
        if len(values) < 2 or all(map(is_key, values)):
            return values
        shapes = list(map(_shape, values))
        # Weights may stand between the names of data sets.
        if (role is Role.DATA and words_of(self.name)[-1] not in FOLDERS) or _alternates(shapes):
            return values
        takes_one = role not in (None, Role.CONFIG, Role.SCRATCH) and not self.is_plural
        return values[: 1 if takes_one else len(list(takewhile(shapes[0].__eq__, shapes)))]

    @property
    def is_plural(self) -> bool:
        return self.name.endswith(("s", "list"))

    @property
    def is_list(self) -> bool:
        """Whether its several values are surely all its own."""
        shapes = set(map(_shape, self.own_values))
        is_alike = len(self.own_values) > 1 and len(shapes) == 1
        return is_alike and (self.is_plural or shapes.pop().startswith("."))

    @property
    def inner_keys(self) -> list[Argument]:
        """Those of `-o a=1 b=2`."""
        if self.kind != "flag" or not all(map(is_key, self.values)):
            return []
        first = self.end - len(self.values)
        return [_key(value, first + number) for number, value in enumerate(self.values)]


def _shape(word: str) -> str:
    if as_float(word) is not None:
        return "number"
    ending = os.path.splitext(word)[1]
    return ending if ending[1:].isalpha() else "path" if "/" in word else "word"


def _alternates(shapes: Sequence[str]) -> bool:
    is_number = [shape == "number" for shape in shapes]
    return len(shapes) > 3 and is_number == [is_number[0], not is_number[0]] * (len(shapes) // 2)


def is_flag(word: str) -> bool:
    return bool(_FLAG.fullmatch(word.partition("=")[0]))


def is_key(word: str) -> bool:
    """Hydra's `key=value`, `+key=value`, `++key=value` or `~key`."""
    return bool(_KEY.match(word))


def plain_name(spelling: str) -> str:
    return spelling.replace("_", "-") if spelling.startswith("-") else spelling.lstrip("+~")


def flag_argument(words: Sequence[str], at: int) -> Argument:
    spelling, equals, attached = words[0].partition("=")
    values = (attached, *words[1:]) if equals else tuple(words[1:])
    return Argument("flag", tuple(words), at, plain_name(spelling), spelling, values)


def _key(word: str, at: int) -> Argument:
    spelling, equals, value = word.partition("=")
    return Argument("key", (word,), at, plain_name(spelling), spelling, (value,) if equals else ())


def parse_arguments(words: Sequence[str], start: int = 0) -> list[Argument]:
    """A trainer's, of which we do not know which flags take a value."""
    uses = Counter(word.partition("=")[0] for word in words[start:] if is_flag(word))
    arguments: list[Argument] = []
    index = start
    while index < len(words):
        word = words[index]
        if is_flag(word):
            end = index + 1 if "=" in word else _end_of_values(words, index, uses[word] > 1)
            arguments.append(flag_argument(words[index:end], index))
        elif is_key(word):
            arguments.append(_key(word, index))
        else:
            arguments.append(Argument("positional", (word,), index, "", "", (word,)))
        index = arguments[-1].end
    return arguments


def _end_of_values(words: Sequence[str], at: int, is_repeated: bool) -> int:
    def end_of(belongs: Callable[[str], bool]) -> int:
        return next((index for index in range(at + 1, len(words)) if not belongs(words[index])), len(words))

    name, after_keys = plain_name(words[at]), end_of(is_key)
    if after_keys == at + 1:
        return end_of(lambda word: not is_flag(word) and not is_key(word) and word != "--")
    if name in _TAKE_KEYS:
        return after_keys
    # `--run_name lr=0.1` has a value, and `--bf16 optim.lr=0.1` is a switch before a key.
    is_lone = after_keys == at + 2 and not re.match(r"[+~]|[^=/]*\.", words[at + 1])
    return at + 2 if is_lone or is_repeated or role_of(name) not in (None, Role.SCRATCH) else at + 1


class Grammar(NamedTuple):
    """A launcher's own options, which end at its first other word. Flags are written with dashes."""

    switches: tuple[str, ...] = ()
    # These take the next word, whatever it looks like. So does any other flag, unless that word starts a program.
    valued: tuple[str, ...] = ()
    # These take two words.
    pairs: tuple[str, ...] = ()
    # argparse takes a unique start of a flag.
    abbreviates: bool = False
    # getopt takes `-N2` for `-N 2`.
    attaches: bool = False
    only_listed_take_values: bool = False

    def full_name(self, name: str) -> str:
        known = {*self.switches, *self.valued}
        longer = [flag for flag in known if flag.startswith(name)] if self.abbreviates and name not in known else []
        return longer[0] if len(longer) == 1 else name


def parse_options(
    words: Sequence[str], start: int, grammar: Grammar, starts_program: Callable[[str], bool] = lambda _: False
) -> Iterator[Argument]:
    index = start
    while index < len(words) and re.match(r"--?[A-Za-z]", words[index]):
        option = _option(words, index, grammar, starts_program)
        yield option
        index = option.end


def _option(words: Sequence[str], at: int, grammar: Grammar, starts_program: Callable[[str], bool]) -> Argument:
    word = words[at]
    if grammar.attaches and re.match(r"-[A-Za-z].", word) and word[:2] not in grammar.switches:
        return Argument("flag", (word,), at, word[:2], word[:2], (word[2:],))
    name = grammar.full_name(plain_name(word.partition("=")[0]))
    following = words[at + 1] if at + 1 < len(words) else "--"
    if "=" in word or name in grammar.switches or is_flag(following) or following == "--":
        count = 0
    elif name in grammar.pairs:
        count = 1 if "=" in following else 2
    elif name in grammar.valued:
        count = 1
    else:
        count = 0 if grammar.only_listed_take_values or starts_program(following) else 1
    return flag_argument(words[at : at + 1 + count], at)._replace(name=name)

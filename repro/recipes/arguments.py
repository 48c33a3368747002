"""A recipe's command line: the syntax of parse_options.sh, with switches and the harness's own options."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from repro import messages
from repro.compat.parse_options import OptionsExit, UnknownOption, parse_options
from repro.errors import ReproError
from repro.plan import EnvChange
from repro.plan.environment import env_override
from repro.recipes.kit.nodes import is_allocated
from repro.recipes.kit.options import Option, fill, options_of

# Each option's placeholder, or None for a switch, and its help.
HARNESS_OPTIONS = {
    "dry-run": (None, "Print the plan, and run nothing"),
    "format": ("text|json|shell", "How to print the plan; implies --dry-run"),
    "shell": ("bash|zsh|fish", "The shell to print for (default: the one you are in); implies --format shell"),
    "smoke": (None, "Train a tiny built-in model in place of the real trainer"),
    "in-place": (None, "Let a smoke run, or the dry run of a recipe file, change existing files"),
    "device": ("auto|cpu|cuda|npu", "Where to train (default: auto)"),
    "workdir": ("DIR", "The checkout to run in (default: the current directory)"),
    "env": ("NAME=VALUE", "Set a variable, over any export of the recipe; may be repeated"),
    "config": ("FILE", "A shell file that sets options as variables; may be repeated"),
    "grace": ("SECONDS", "Kill the trainer so long after Ctrl-C or SIGTERM (default: never)"),
    "stall-timeout": ("SECONDS", "Stop the run when it makes no progress for so long, and say where each rank stands"),
    "stop-on-nan": (None, "Stop the run at the first loss that is not finite"),
    "max-restarts": ("N", "Start again from the last checkpoint, after a stall or a killed worker"),
    "deterministic": (None, "Seed the trainer, and set the device's switches for determinism"),
    "no-check": (None, "Launch even if the quick checks find an error"),
    "help": (None, "Show this text"),
}

# A recipe may have such an option of its own, or pass it to its script.
_YIELDING = ("in-place", "stop-on-nan", "max-restarts")
# The names that a port does not give to an option of its own.
RESERVED_OPTIONS = HARNESS_OPTIONS.keys() - {"stop-on-nan", "max-restarts"}


class Arguments(NamedTuple):
    harness: dict[str, str]
    env_overrides: tuple[EnvChange, ...]
    # `--variable=value` words, for parse_options.
    settings: list[str]
    trainer_args: tuple[str, ...]

    def is_on(self, switch: str) -> bool:
        return self.harness.get(switch) == "true"


def split_arguments(
    argv: Sequence[str], specs: Sequence[Option], lenient: bool, takes_arguments: str = ""
) -> Arguments:
    """`lenient` ignores words after the last option, as the original scripts did; `takes_arguments` keeps them."""
    by_name = {spec.flag[2:]: spec for spec in specs}
    harness: dict[str, str] = {}
    env, settings = [], []
    rest = list(argv)
    while rest and rest[0] != "--":
        word = rest.pop(0)
        flag, equals, value = ("--help" if word == "-h" else word).partition("=")
        name = flag[2:].lower().replace("_", "-")
        if name in by_name:
            # Where a script has both `IDS` and `ids`, the spelling decides.
            name = next((spec.flag[2:] for spec in specs if spec.variable == flag[2:]), name)
        is_passed_on = takes_arguments == "any" and not (harness and name == "in-place")
        is_own = name in _YIELDING and (name in by_name or is_passed_on)
        is_harness = name in HARNESS_OPTIONS and not is_own
        is_unknown = name not in by_name and not is_harness
        if takes_arguments and (not flag.startswith("--") or (is_unknown and takes_arguments == "any")):
            rest[:0] = ["--", word]
            break
        if not flag.startswith("--"):
            _reject_stray(flag, lenient and not any(later.startswith("--") for later in rest))
            continue
        spec = by_name.get(name)
        if spec.is_switch if spec else is_harness and not HARNESS_OPTIONS[name][0]:
            value = _switch_value(flag, value if equals else None, rest)
        elif not equals and rest and not rest[0].startswith("--"):
            value = rest.pop(0)
        elif not equals and (spec or is_harness):
            raise ReproError(f"option {flag} needs a value")

        if name == "env":
            env.append(env_override(value))
        elif name == "config":
            settings.append(f"--config={_shell_file(value)}")
        elif is_harness:
            harness[name] = value
        else:
            settings.append(f"--{spec.variable if spec else flag[2:]}={value}")
    return Arguments(harness, tuple(env), settings, tuple(rest[1:]))


def read_options(
    cls: type[Any], arguments: Arguments, environ: Mapping[str, str], cwd: Path
) -> tuple[Any, tuple[EnvChange, ...]]:
    """The recipe's `Options`, and what config files exported."""
    specs = options_of(cls)
    overrides = {change.name: change.value for change in arguments.env_overrides}
    defaults = {spec.variable: spec.default_text(arguments.is_on("smoke"), {**environ, **overrides}) for spec in specs}
    # A cluster may export MASTER_ADDR, say; an option of that name is the script's own variable.
    outside = {name: value for name, value in environ.items() if name not in defaults}
    try:
        parsed = parse_options(arguments.settings, defaults, outside, cwd)
    except UnknownOption as error:
        raise ReproError(f"{error}{_advice(error.flag, specs)}") from None
    except OptionsExit as error:
        raise ReproError(str(error)) from None

    texts = dict(parsed.variables)
    typed = {word[2:].partition("=")[0] for word in arguments.settings}
    exported = {change.name for change in parsed.env_changes}
    by_name = {spec.name: spec for spec in specs}
    for name in sorted(texts.keys() - defaults.keys() - exported - {"config"}):
        spec = by_name.get(name.lower())
        if name.lower().replace("_", "-") in RESERVED_OPTIONS:
            raise ReproError(f"--config sets {name}, which only the command line can; pass it there")
        if not spec:
            messages.warn(
                f"--config sets {name}, which is neither an option nor exported{_did_you_mean(name.lower(), by_name)}"
            )
        elif spec.variable not in typed:
            texts[spec.variable] = texts[name]
    if is_allocated(environ):
        from repro.recipes.allocated import allocated_texts

        given = typed | {name for name, text in defaults.items() if texts[name] != text}
        texts |= allocated_texts(specs, texts, given, environ)
    return fill(cls, texts), parsed.env_changes


def _reject_stray(word: str, harmless: bool) -> None:
    if not harmless:
        raise ReproError(
            f"unexpected argument {word!r}; options start with --, and the trainer's arguments go after `--`"
        )
    messages.warn(f"ignoring the argument {word!r}, as the original script did; the trainer's arguments go after `--`")


def _switch_value(flag: str, attached: str | None, rest: list[str]) -> str:
    if attached is None:
        return rest.pop(0).lower() if rest and rest[0].lower() in ("true", "false") else "true"
    if attached.lower() not in ("true", "false"):
        raise ReproError(f'expected "true" or "false": {flag} {attached}')
    return attached.lower()


def _shell_file(name: str) -> str:
    if name.lower().endswith((".yaml", ".yml")):
        raise ReproError(f"--config runs a shell file, and {name} is YAML; pglbox takes its YAML through --config-file")
    return name


def _advice(unknown: str, specs: Sequence[Option]) -> str:
    flags = [*(spec.flag for spec in specs), *(f"--{name}" for name in HARNESS_OPTIONS)]
    return _did_you_mean(unknown, flags) or "; --help lists the options, and the trainer's own go after `--`"


def _did_you_mean(word: str, known: Iterable[str]) -> str:
    import difflib

    return "".join(f"; did you mean {match}?" for match in difflib.get_close_matches(word, list(known), 1, 0.8))

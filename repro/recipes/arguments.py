"""A recipe's command line: the syntax of parse_options.sh, with switches and the harness's own options."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from repro import messages
from repro.compat.parse_options import OptionsExit, UnknownOption, parse_options
from repro.errors import ReproError
from repro.plan import EnvChange
from repro.recipes.common_options import HARNESS_OPTIONS, NONE_GIVEN, CommonOptions, is_data_file
from repro.recipes.kit.nodes import is_allocated
from repro.recipes.kit.options import Option, fill, options_of

# Where a recipe takes any flag, these are more likely meant for its trainer.
_YIELDING = ("in-place", "stop-on-nan", "max-restarts")


class Arguments(NamedTuple):
    common: CommonOptions
    # The recipe's own options, each as its variable and its text.
    settings: list[tuple[str, str]]
    trainer_args: tuple[str, ...]


def split_arguments(
    argv: Sequence[str],
    specs: Sequence[Option],
    lenient: bool,
    takes_arguments: str = "",
    own_flags: Container[str] = (),
    given: CommonOptions = NONE_GIVEN,
) -> Arguments:
    """Part a recipe's words. A name among its `specs` or `own_flags` wins over one of ours.

    `lenient` ignores words after the last option, as the original scripts did; `takes_arguments` keeps them.
    `given` are the options that stood before the recipe's name.
    """
    by_name = _by_name(specs)
    common, settings = given, []
    rest = list(argv)
    while rest and rest[0] != "--":
        word = rest.pop(0)
        flag, equals, value = ("--help" if word == "-h" and word not in own_flags else word).partition("=")
        name = flag[2:].lower().replace("_", "-")
        spec = by_name.get(name)
        if spec:
            # Where a script has both `IDS` and `ids`, the spelling decides.
            spec = next((one for one in specs if one.variable == flag[2:].replace("-", "_")), spec)
        is_test = name == "in-place" and (common.smoke or common.output_format)
        is_data = name == "config" and is_data_file(value or "".join(rest[:1]))
        is_passed_on = takes_arguments == "any" and (is_data or (name in _YIELDING and not is_test))
        is_common = name in HARNESS_OPTIONS and not (spec or is_passed_on or f"--{name}" in own_flags)
        if takes_arguments and (not flag.startswith("--") or (takes_arguments == "any" and not (spec or is_common))):
            rest[:0] = ["--", word]
            break
        if not flag.startswith("--"):
            _reject_stray(flag, lenient and not any(later.startswith("--") for later in rest))
            continue
        if spec.is_switch if spec else is_common and not HARNESS_OPTIONS[name][0]:
            value = _switch_value(flag, value if equals else None, rest)
        elif not equals and rest and _is_value(rest[0], by_name if spec and takes_arguments else None):
            value = rest.pop(0)
        elif not equals and (spec or is_common):
            raise ReproError(f"option {flag} needs a value")

        if is_common:
            common = common.with_option(name, value)
        else:
            settings.append((spec.variable if spec else flag[2:], value))
    return Arguments(common, settings, tuple(rest[1:]))


def _by_name(specs: Sequence[Option]) -> dict[str, Option]:
    # Released ports gave a script's `device` the flag --set-device, and their shims hand on --device.
    renamed = {spec.variable.replace("_", "-"): spec for spec in specs if spec.name == f"set_{spec.variable}"}
    old_flags = {name: spec for name, spec in renamed.items() if name in HARNESS_OPTIONS}
    return old_flags | {spec.flag[2:]: spec for spec in specs}


def _is_value(word: str, own_names: Container[str] | None) -> bool:
    """A script may take flags as a value, as in `--opts "--a 1"`. Only a known one shows that the value is missing."""
    if not word.startswith("--"):
        return True
    name = word[2:].partition("=")[0].lower().replace("_", "-")
    return own_names is not None and word != "--" and name not in own_names and name not in HARNESS_OPTIONS


def read_options(
    cls: type[Any], arguments: Arguments, environ: Mapping[str, str], cwd: Path
) -> tuple[Any, tuple[EnvChange, ...]]:
    """Return the recipe's `Options`, and what config files exported."""
    specs, common = options_of(cls), arguments.common
    overrides = {change.name: change.value for change in common.env}
    defaults = {spec.variable: spec.default_text(common.smoke, {**environ, **overrides}) for spec in specs}
    # A cluster may export MASTER_ADDR, say; an option of that name is the script's own variable.
    outside = {name: value for name, value in environ.items() if name not in defaults}
    # parse_options would source the value of an option named `config`, so the recipe's own go past it.
    typed = {variable: text for variable, text in arguments.settings if variable in defaults}
    others = [f"--{name}={text}" for name, text in arguments.settings if name not in defaults]
    configs = [f"--config={file}" for file in shell_files(specs, arguments)]
    try:
        parsed = parse_options([*configs, *others], defaults, outside, cwd)
    except UnknownOption as error:
        raise ReproError(f"{error}{_advice(error.flag, specs)}") from None
    except OptionsExit as error:
        raise ReproError(str(error)) from None

    texts = dict(parsed.variables)
    exported = {change.name for change in parsed.env_changes}
    by_name = {spec.name: spec for spec in specs}
    for name in sorted(texts.keys() - defaults.keys() - exported - {"config"}):
        if spec := by_name.get(name.lower()):
            texts[spec.variable] = texts[name]
        elif name.lower().replace("_", "-") in HARNESS_OPTIONS:
            raise ReproError(f"--config sets {name}, which only the command line can; pass it there")
        else:
            messages.warn(
                f"--config sets {name}, which is neither an option nor exported{_did_you_mean(name.lower(), by_name)}"
            )
    texts |= typed
    env_changes = (*parsed.env_changes, *(EnvChange("set", name, typed[name]) for name in typed if name in exported))
    if is_allocated(environ):
        from repro.recipes.allocated import allocated_texts

        given = typed.keys() | {name for name, text in defaults.items() if texts[name] != text}
        texts |= allocated_texts(specs, texts, given, environ)
    return fill(cls, texts), env_changes


def shell_files(specs: Sequence[Option], arguments: Arguments) -> list[str]:
    """Return the files that set options as variables."""
    # In a released port, `set_config` always was such an option.
    sourced = {
        spec.variable for spec in specs if spec.sourced or (spec.name, spec.variable) == ("set_config", "config")
    }
    own = (text for variable, text in arguments.settings if variable in sourced)
    return [*arguments.common.config, *(file for file in own if not is_data_file(file))]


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


def _advice(unknown: str, specs: Sequence[Option]) -> str:
    flags = [*(spec.flag for spec in specs), *(f"--{name}" for name in HARNESS_OPTIONS if f"--{name}" != unknown)]
    return _did_you_mean(unknown, flags) or "; --help lists the options, and the trainer's own go after `--`"


def _did_you_mean(word: str, known: Iterable[str]) -> str:
    import difflib

    return "".join(f"; did you mean {match}?" for match in difflib.get_close_matches(word, list(known), 1, 0.8))

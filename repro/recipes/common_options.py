"""The options of every recipe, as one typed value."""

from __future__ import annotations

from typing import NamedTuple

from repro.devices.kinds import KINDS
from repro.errors import ReproError
from repro.plan import EnvChange
from repro.plan.environment import env_override
from repro.recipes.kit.options import boolean, duration, integer, one_of, parse_value

# Each option's placeholder, or None for a switch, and its help.
HARNESS_OPTIONS = {
    "dry-run": (None, "Print the plan, and run nothing"),
    "format": ("text|json|shell", "How to print the plan; implies --dry-run"),
    "shell": ("bash|zsh|fish", "The shell to print for (default: the one you are in); implies --format shell"),
    "smoke": (None, "Train small and protected: a tiny built-in model, or a few steps of a recipe file"),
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
_PARSERS = {
    "format": one_of("text", "json", "shell"),
    "device": one_of("auto", *KINDS),
    "grace": duration,
    "stall-timeout": duration,
    "max-restarts": integer(0),
}


def is_data_file(name: str) -> bool:
    """Tell whether it is named like a trainer's config, which bash must never source."""
    return name.lower().endswith((".yaml", ".yml", ".json", ".jsonnet", ".toml", ".py", ".gin"))


class CommonOptions(NamedTuple):
    dry_run: bool = False
    format: str | None = None
    shell: str | None = None
    smoke: bool = False
    in_place: bool = False
    device: str = "auto"
    workdir: str | None = None
    env: tuple[EnvChange, ...] = ()
    config: tuple[str, ...] = ()
    grace: float | None = None
    stall_timeout: float | None = None
    stop_on_nan: bool = False
    max_restarts: int = 0
    deterministic: bool = False
    no_check: bool = False
    help: bool = False

    @property
    def output_format(self) -> str | None:
        """Return how to print the plan, or None for a run."""
        return self.format or ("shell" if self.shell is not None else "text" if self.dry_run else None)

    @property
    def starts_nothing(self) -> bool:
        return bool(self.output_format or self.help)

    def with_option(self, name: str, text: str) -> CommonOptions:
        if name == "env":
            return self._replace(env=(*self.env, env_override(text)))
        if name == "config":
            if is_data_file(text):
                advice = "a trainer's own --config goes after `--`, and pglbox takes its YAML through --config-file"
                raise ReproError(f"--config runs a shell file, and {text} is YAML or the like; {advice}")
            return self._replace(config=(*self.config, text))
        value = parse_value(f"--{name}", text, _PARSERS.get(name, str) if HARNESS_OPTIONS[name][0] else boolean)
        return self._replace(**{name.replace("-", "_"): value})  # type: ignore[arg-type]


NONE_GIVEN = CommonOptions()

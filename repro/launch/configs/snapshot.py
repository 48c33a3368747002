"""A launch's configs as a Plan holds them: by value, and without their secrets."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from repro.launch.configs.document import TOO_LARGE, Entry, KeyPath
from repro.launch.configs.named import MOST_CONFIGS
from repro.launch.job import Job, job_of
from repro.launch.settings import Config
from repro.masking.secret_names import is_private_file
from repro.masking.secrets import MASK, SHORTEST_MASKED, config_secrets, is_secret, mask_source, mask_text
from repro.masking.value_shapes import is_short_number
from repro.plan import ConfigFile, Launch, Plan
from repro.plan.masking import masked_text

# A sweep's later launches go without, once its earlier ones hold this much.
PLAN_LIMIT_CHARACTERS = 16 << 20
_MOST_SECRETS = 500


class _Content:
    """A config that is known by its text, so that the launches of a sweep search it once."""

    def __init__(self, config: Config) -> None:
        self.config, self._key = config, (config.path, config.label, config.document.text)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Content) and self._key == other._key


def secrets_in(config: Config) -> set[str]:
    return set(_secrets_of(_Content(config)))


@lru_cache(MOST_CONFIGS)
def _secrets_of(content: _Content) -> set[str]:
    document = content.config.document
    return config_secrets(document.text).union(*_secrets_by_key(document.entries or ()).values())


def _secrets_by_key(entries: Sequence[Entry]) -> dict[KeyPath, list[str]]:
    # Kubernetes gives a variable as a `name` and a `value`.
    variables = {(*one.path[:-1], "value"): one.shown for one in entries if one.path[-1:] == ("name",)}
    found = {}
    for entry in entries:
        # With its section, as in `wandb.key` and `secrets.hub`.
        names = [".".join([part for part in entry.path if isinstance(part, str)][-2:]), variables.get(entry.path)]
        # A reference and a placeholder hold none.
        given = (value for value in entry.values if not re.match(r"[$<]|\?\?\?", value))
        if values := [value for value in given if any(name and is_secret(name, value) for name in names)]:
            found[entry.path] = values
    return found


def snapshot(job: Job) -> tuple[ConfigFile, ...]:
    return tuple(_masked(_Content(config)) for config in job.configs if not is_private_file(config.path, config.label))


@lru_cache(MOST_CONFIGS)
def _masked(content: _Content) -> ConfigFile:
    config = content.config
    document, secrets = config.document, secrets_in(config)
    if len(secrets) > _MOST_SECRETS:
        # Each would be searched for in every value.
        return ConfigFile(config.path, config.label, None, masked_text(MASK, document.text))
    values: dict[str, str] = {}
    secret_keys = _secrets_by_key(document.entries or ())
    for entry in document.entries or ():
        # `a.b: 1` may stand beside `a: {b: 2}`.
        key = entry.key if entry.key not in values else f"{entry.key} (line {entry.line})"
        values[key] = masked_text(MASK if entry.path in secret_keys else mask_text(entry.shown, secrets), entry.shown)
    short = {secret for secret in secrets if len(secret) < SHORTEST_MASKED or is_short_number(secret)}
    lines = mask_source(document.text, config.path, secrets).split("\n")
    text = "\n".join(_without_short_secrets(line, short) for line in lines)
    # An escaped or folded secret does not stand in the text as it is, so only the values are kept.
    is_safe = all(secret in document.text for secret in secrets) and short <= config_secrets(document.text)
    parsed = None if document.entries is None else tuple(values.items())
    if not is_safe:
        text = MASK if parsed is None else ""
    return ConfigFile(config.path, config.label, parsed, masked_text(text, document.text))


def _without_short_secrets(line: str, short: set[str]) -> str:
    """Elsewhere than after its own key, so short a text may be anything."""
    for secret in short & config_secrets(line) if short else ():
        line = MASK.join(line.rsplit(secret, 1))
    return line


def limits_passed(job: Job, launch: Launch) -> Iterator[str]:
    """Say which limits the configs of a launch are past, once `Snapshots` has added them."""
    for config in job.configs:
        if config.document.limit:
            yield f"the config {os.path.relpath(config.path, job.cwd)} is {config.document.limit}"
    if sum(config.reader != "hydra" for config in job.configs) >= MOST_CONFIGS:
        yield f"only the first {MOST_CONFIGS} configs are read"
    if launch.configs is None and job.configs:
        yield f"the run's configs are over {PLAN_LIMIT_CHARACTERS >> 20} MiB together"


def without_plain_digests(launch: Launch) -> Launch:
    """A record knows a large config by its fingerprint, which is keyed if the file holds a secret."""
    configs = launch.configs and tuple(
        one._replace(text=TOO_LARGE) if one.text.startswith(f"{TOO_LARGE}, with") else one for one in launch.configs
    )
    return replace(launch, configs=configs)


class Snapshots:
    """Gives the launches of one Plan their configs."""

    def __init__(self) -> None:
        self._left = PLAN_LIMIT_CHARACTERS

    def added_to(self, launch: Launch, job: Job) -> Launch:
        if self._left <= 0:
            return replace(launch, configs=None)
        configs = snapshot(job)
        self._left -= sum(len(config.text) + 40 * len(config.values or ()) for config in configs)
        return replace(launch, configs=configs)


def with_configs(plan: Plan, environ: Mapping[str, str]) -> Plan:
    """A config with keys goes without its text, so that the way it was saved does not change a plan."""
    snapshots = Snapshots()

    def added_to(launch: Launch) -> Launch:
        configs = snapshots.added_to(launch, job_of(launch, environ)).configs
        return replace(
            launch, configs=configs and tuple(one if one.values is None else one._replace(text="") for one in configs)
        )

    return replace(plan, steps=tuple(added_to(one) if isinstance(one, Launch) else one for one in plan.steps))

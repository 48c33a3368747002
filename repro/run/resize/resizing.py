"""`--set` and `--processes`: making any launch small, with no edit to its script or its configs."""

from __future__ import annotations

import hashlib
import os
import shlex
import shutil
import tempfile
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

from repro.errors import ReproError
from repro.launch.configs.files import PARSED_ENDINGS
from repro.launch.configs.snapshot import secrets_in
from repro.launch.job import Job, job_of
from repro.launch.process_count import with_processes
from repro.launch.settings import Setting, lookup_name, settings_of_config
from repro.plan import Launch, Plan
from repro.record.store import Store
from repro.run.resize.changed_settings import hydra_key, name_the_copy, put_value, with_arguments
from repro.run.resize.config_copies import Copies, copies_for, named_beside, with_parents
from repro.trace.setup import Resize

COPIES = "configs"
_PROCESSES = "--processes"
_TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Resizer:
    """Changes the launches of one run."""

    def __init__(self, resize: Resize, environ: Mapping[str, str], store: Store, writes: bool = True) -> None:
        """Without `writes`, the copies of configs stay in the launch, as a trace's files do."""
        self._resize, self._environ, self._store, self._writes = resize, environ, store, writes
        self._wanted = {*resize.values, *([_PROCESSES] if resize.processes else [])}
        # What some launch has had, and what a launch of the plan will have.
        self._done: set[str] = set()
        self._foreseen: set[str] = set()
        self._known: set[str] = set()
        self._temporary: str | None = None

    def planned(self, plan: Plan) -> Plan:
        """Return the plan as it would run. Refuse a name that none of its launches has."""
        steps = tuple(self._changed(step) if isinstance(step, Launch) else step for step in plan.steps)
        self.require_all()
        return replace(plan, steps=steps)

    def foresee(self, plan: Plan) -> None:
        """Refuse a wrong name before anything runs, unless an earlier step may bring the file that has it."""
        trial = Resizer(self._resize, self._environ, self._store, writes=False)
        for launch in plan.launches:
            trial._changed(launch)
        self._foreseen = trial._done
        may_bring_files = len(plan.steps) > 1 and any(map(_names_a_missing_file, plan.launches))
        if plan.launches and not may_bring_files and not (plan.script and plan.script.inexact):
            trial.require_all()

    def __call__(self, launch: Launch) -> Launch:
        changed = self._changed(launch)
        if not job_of(launch, self._environ).prepares:
            self.require_all(self._foreseen)
        return changed

    def require_all(self, but_for: Collection[str] = ()) -> None:
        for name in sorted(self._wanted - self._done - set(but_for)):
            if name == _PROCESSES and self._resize.processes == 1:
                continue
            if name == _PROCESSES:
                raise ReproError("--processes needs a launcher that starts several, such as torchrun", 2)
            nearest = _nearest(lookup_name(name), self._known)
            advice = f"the nearest are {', '.join(nearest)}" if nearest else "`repro run --dry-run` shows its settings"
            raise ReproError(f"--set {name}: no flag, Hydra key or config of the launch has that name; {advice}", 2)

    def close(self) -> None:
        if self._temporary:
            shutil.rmtree(self._temporary, ignore_errors=True)

    def _changed(self, launch: Launch) -> Launch:
        job = job_of(launch, self._environ)
        if job.command.body:
            raise ReproError(f"cannot change {job.command.name}, which is inside a shell's text; name it directly", 2)
        for name, value in self._resize.values.items():
            if settings := self._named(name, job):
                launch = self._with_value(launch, job, settings, value)
                job = job_of(launch, self._environ)
                self._done.add(name)
        if self._resize.processes and (counted := with_processes(launch, job, self._resize.processes)):
            self._done.add(_PROCESSES)
            return counted
        return launch

    def _named(self, name: str, job: Job) -> list[Setting]:
        """The trainer's own setting comes first, then a key of another config, then the launcher's."""
        of_configs = [setting for config in job.configs for setting in settings_of_config(config)]
        launchers = [setting for setting in job.options.effective() if setting.argument]
        for group in (job.settings.effective(), of_configs, launchers):
            self._known.update(_plain(setting.name) for setting in group if setting.name)
            if found := [setting for setting in group if setting.name and _plain(setting.name) == _plain(name)]:
                return found
        return []

    def _with_value(self, launch: Launch, job: Job, settings: list[Setting], value: str) -> Launch:
        words, keys = list(launch.argv), []
        in_files = [(one, _as_in_a_config(value, one)) for one in settings if one.config and not one.is_from_hydra]
        if in_files:
            copies = copies_for(in_files, self._place_for(in_files))
            if not copies.named:
                raise ReproError(f"cannot change {settings[0].name}, since no argument names its config", 2)
            for config, path in copies.named:
                name_the_copy(words, config, path, job)
            launch = self._keep(copies, launch)
        for setting in settings:
            if setting.is_from_hydra:
                keys.append(f"{hydra_key(setting)}={value}")
            elif setting.argument:
                words = _with_argument(words, setting, value)
        argv = with_arguments(words, job.command.arguments_at, job, keys) if keys else tuple(words)
        return replace(launch, argv=argv)

    def _place_for(self, changes: list[tuple[Setting, object]]) -> Path:
        """The same changes get the same folder, so that two runs do not differ in it, and a replay finds it."""
        configs = [config for setting, _ in changes if setting.config for config in with_parents(setting.config)]
        if self._writes and (any(map(secrets_in, configs)) or not self._can_store()):
            self._temporary = self._temporary or tempfile.mkdtemp(prefix="repro-")
            return Path(tempfile.mkdtemp(dir=self._temporary))
        texts = [one.document.text for one in configs if not secrets_in(one)]
        names = [(os.path.basename(one.path), *named_beside(one)) for one in configs]
        content = ascii((texts, names, [(setting.name, value) for setting, value in changes]))
        return self._store.home / COPIES / hashlib.sha256(content.encode()).hexdigest()[:16]

    def _can_store(self) -> bool:
        with suppress(OSError):
            return os.access(self._store.made(COPIES), os.W_OK)
        return False

    def _keep(self, copies: Copies, launch: Launch) -> Launch:
        if self._writes:
            try:
                copies.write()
            except OSError as error:
                raise ReproError(f"cannot write the changed config {error.filename}: {error.strerror}", 2) from None
            return launch
        texts = ((path, text.encode()) for path, text in copies.texts.items())
        return replace(launch, traced_files=(*launch.traced_files, *texts))


def _names_a_missing_file(launch: Launch) -> bool:
    """Tell whether it names a config or a trainer that is not there yet."""
    names = (word.rpartition("=")[2] for word in launch.argv[1:] if word.endswith((*PARSED_ENDINGS, ".py")))
    paths = {os.path.normpath(os.path.join(launch.cwd, name)) for name in names}
    return not all(map(os.path.exists, paths - dict(launch.traced_files).keys()))


def _plain(name: str) -> str:
    return lookup_name(name).lstrip("-")


def _nearest(name: str, known: Collection[str]) -> list[str]:
    by_their_end = sorted(one for one in known if one.endswith(f".{name}"))
    return list(dict.fromkeys([*by_their_end, *get_close_matches(name, known, cutoff=0.5)]))[:3]


def _with_argument(words: list[str], setting: Setting, value: str) -> list[str]:
    argument, changed = setting.argument, list(words)
    if not argument:
        return words
    if argument.kind == "key" and not argument.values:
        changed[argument.at] = f"{argument.name}={value}"
    elif not setting.values:
        if value.lower() not in ("true", "false"):
            raise ReproError(f"--set {setting.spelling.lstrip('-')}: it is a switch, so give true or false", 2)
        del changed[argument.at : argument.at + (value.lower() == "false")]
    elif value.lower() in ("true", "false") and _may_be_a_switch(setting, words[argument.at]):
        doubt = f"`{setting.values[0]}` may be its value, or an argument after a switch"
        raise ReproError(f"--set {setting.spelling.lstrip('-')}: {doubt}; put that argument before the flags", 2)
    elif len(setting.values) == 1:
        put_value(changed, argument, 0, value)
    else:
        changed[argument.at + 1 : argument.at + 1 + len(setting.values)] = shlex.split(value)
    return changed


def _may_be_a_switch(setting: Setting, word: str) -> bool:
    is_a_truth = len(setting.values) == 1 and setting.values[0].lower() in (*_TRUTHS, "0", "1", "none", "auto")
    return word.startswith("-") and "=" not in word and not is_a_truth


def _as_in_a_config(text: str, old: Setting) -> object:
    """Return a number, a switch, null or a list where the text reads as one, unless it replaces text."""
    import yaml

    if old.entry and old.entry.shown.startswith('"'):
        return text
    if old.entry and old.entry.shown in ("true", "false") and text.lower() in _TRUTHS:
        return _TRUTHS[text.lower()]
    for read in (int, float):
        with suppress(ValueError):
            return read(text)
    with suppress(yaml.YAMLError):
        if text.lower() in ("true", "false", "null") or text.startswith("["):
            return yaml.safe_load(text if text.startswith("[") else text.lower())
    return text

"""Setting up each part of the probe that the options ask for."""

from __future__ import annotations

import atexit
import gc
import importlib
import os
import sys
from typing import Any

from .children import hide_variables
from .options import VARIABLE, Options
from .state import Probe

_OBJECTS_OF_AN_IMPORT = 100_000


def start() -> None:
    options = Options.from_text(os.environ[VARIABLE])
    probe = Probe(options)
    # As on another node, or in a container.
    probe.is_on &= options.parses_only or os.access(options.folder, os.W_OK)
    sys.meta_path.insert(0, probe.imports)
    hide_variables(probe)
    if options.moved_tree:
        from .moved_tree import MovedTree

        MovedTree(*options.moved_tree).install()
    if options.seeds or options.is_full:
        from .seeds import Seeds

        Seeds(probe).install()
    if options.deterministic_kernels or options.one_thread:
        from .kernels import pin_kernels

        probe.after_import("torch", lambda torch: pin_kernels(torch, options))
    if options.held_uploads:
        from .uploads import hold_back_uploads

        hold_back_uploads(probe)
    if options.copies_to_move:
        from .moves import copy_to_move

        copy_to_move()
    if not probe.is_on:
        return
    from . import files, health, lines, parsers, steps, trackers

    own_health = health.Health(probe)
    opened = files.Files(probe, own_health)
    counter = steps.Steps(probe, opened, own_health)

    def follow(framework: Any) -> None:
        importlib.import_module(f".of_{framework.__name__}", __package__).follow(framework, counter, probe)

    for name in ("torch", "paddle"):
        probe.after_import(name, follow)
    parsers.Parsers(probe).install()
    if not options.parses_only:
        own_health.install(opened.saves.settle)
        opened.install()
        trackers.follow_trackers(probe)
        printed = lines.Lines(probe)
        probe.on_job.append(printed.install)
        if options.notes_lines:
            printed.install()
    if options.notes_saves:
        from .library_trainers import follow_trainers

        follow_trainers(probe)
    if options.finds_faults:
        from .transfers import Transfers

        counter.transfers = Transfers(lambda line: counter.writer.write(line))
    if options.finds_its_end:
        from .short_run import ShortRun

        counter.find_a_limit = ShortRun(probe, opened.saves).find_a_limit
    if options.lists_packages:
        from .packages import python_facts

        probe.safely(lambda: probe.new_stream("packages", is_private=True).write(python_facts()))
    if options.finds_draws:
        from .draws import Draws

        counter.on_last_step = Draws(probe).install()
        _hurry(probe)


def _hurry(probe: Probe) -> None:
    """For the many short runs that find a cause: collecting garbage is a third of torch's start and exit."""
    usual = gc.get_threshold()
    gc.set_threshold(_OBJECTS_OF_AN_IMPORT)

    def after_the_import(_: Any) -> None:
        gc.freeze()
        gc.set_threshold(*usual)

    for name in ("torch", "paddle"):
        probe.after_import(name, after_the_import)
    atexit.register(gc.freeze)

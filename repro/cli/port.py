"""`repro port SCRIPT`."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from repro import messages
from repro.cli.script_options import ScriptParser, setup_from
from repro.errors import ReproError
from repro.launch.launchers import launcher_named
from repro.masking.secrets import secret_values
from repro.messages import counted
from repro.port import companions
from repro.port.porting import port
from repro.run.process.signals import raising_on_stop


def main(argv: list[str]) -> int:
    parser = ScriptParser("port")
    add = parser.add_argument
    add("-o", "--output", metavar="FILE", type=Path, help="the recipe to write (default: standard output)")
    add("--shim", action="store_true", help="also write FILE's name with .sh, which takes the old command line")
    add("--test", action="store_true", help="also write a golden test beside it")
    add("--force", action="store_true", help="overwrite these files")
    add("script", metavar="SCRIPT")
    add("args", metavar="-- ARGS", nargs="*", help="arguments that the script needs to reach its launch")
    split = argv.index("--") if "--" in argv else len(argv)
    options = parser.parse_args(argv[:split])
    setup = setup_from(options, [options.script, *options.args, *argv[split + 1 :]])
    if not (setup.cwd / setup.script).is_file() and launcher_named(setup.script):
        parser.error("name the script alone; a command needs no port, since `repro run` takes it as it is")
    recipe: Path | None = options.output and options.output.absolute()
    if (options.shim or options.test) and not recipe:
        parser.error("--shim and --test need -o FILE")
    if recipe and recipe.suffix != ".py":
        parser.error("a recipe's name must end in .py")
    if recipe and recipe.stem in sys.stdlib_module_names:
        parser.error(f"{recipe.name} would hide Python's own module of that name from programs in its folder")
    if options.test and secret_values(setup.args or [""], {}):
        parser.error("the test would hold a secret among the arguments; port with a stand-in for it")
    paths = _paths(recipe, options.shim, options.test, setup.cwd / setup.script) if recipe else {}
    for path in paths.values():
        if os.path.lexists(path) and not options.force:
            raise ReproError(f"{path} exists; name another with -o, or pass --force")
    with raising_on_stop():
        made = port(setup, min(len(os.sched_getaffinity(0)), 8))
    for note in made.notes:
        messages.warn(note)
    proven = (
        f"Proven: the same {counted(made.launches, 'launch')}, with the same variables, "
        f"directory and log, with {', '.join(made.compared)}."
    )
    if not recipe:
        messages.say(made.translation.text.rstrip("\n"))
        messages.note(proven)
        return 0
    tested = ["--", *setup.args] if setup.args and not made.translation.parses_options else setup.args
    texts = {
        "recipe": made.translation.text,
        "shim": made.translation.shim(recipe.name).text(),
        "test": companions.golden_test(recipe, made.setup.cwd, tested),
    }
    for kind, path in paths.items():
        _write(path, texts[kind], executable=kind == "shim")
    messages.say(f"{proven}\nWrote {', '.join(map(os.path.relpath, paths.values()))}.")
    return 0


def _paths(recipe: Path, shim: bool, test: bool, script: Path) -> dict[str, Path]:
    entry_point = recipe.with_suffix(".sh")
    # Not even --force replaces the original.
    if entry_point.resolve() == script.resolve():
        entry_point = recipe.with_name(f"{recipe.stem}_recipe.sh")
    test_name = "test_" + "".join(char if char.isalnum() else "_" for char in recipe.stem) + ".py"
    return {
        "recipe": recipe,
        **({"shim": entry_point} if shim else {}),
        **({"test": recipe.with_name(test_name)} if test else {}),
    }


def _write(path: Path, text: str, executable: bool) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        if executable:
            path.chmod(path.stat().st_mode | (path.stat().st_mode & 0o444) >> 2)
    except OSError as error:
        raise ReproError(f"cannot write {path}: {error.strerror}") from None

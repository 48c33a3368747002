"""Porting a script in a project, and running the recipe beside it."""

import json
import textwrap

from repro.port import porting
from repro.trace.setup import Setup
from tests.support.project import launches, succeeded

# It notes its words. `python NAME.py --write FILE TEXT` also writes a file, and `--await FILE` waits for one.
NOTING = """
import os, sys, time
words = sys.argv[1:]
if "--write" in words:
    name, text = words[words.index("--write") + 1 :][:2]
    open(name, "w").write(text)
deadline = time.time() + 20
while "--await" in words and not os.path.exists(words[words.index("--await") + 1]):
    assert time.time() < deadline
    time.sleep(0.02)
open(os.environ["HOME"] + "/calls", "a").write(" ".join(words) + "\\n")
print(words[0])
sys.exit(3 if "--fail" in words else 0)
"""


def ported(project, script, *options):
    project.write("train.sh", textwrap.dedent(script))
    succeeded(project.repro("port", "train.sh", "-o", "recipe.py", *options))
    return (project.path / "recipe.py").read_text()


def port_of(project, script):
    project.write("train.sh", textwrap.dedent(script))
    return porting.port(Setup("train.sh", (), project.path, project.env))


def mistranslate(monkeypatch, right, wrong):
    """Puts a fault into every recipe, for the proof to find."""
    translate = porting.translate

    def faulty(*arguments):
        made = translate(*arguments)
        return made._replace(text=made.text.replace(right, wrong))

    monkeypatch.setattr(porting, "translate", faulty)


def planned(project, *args, **details):
    return json.loads(succeeded(project.repro("run", "--format", "json", "recipe.py", *args, **details)).stdout)


def argv_of(project, *args, **details):
    return " ".join(launches(planned(project, *args, **details))[-1]["argv"])


def really_run(project, *args):
    """How the run ended, and the words of each launch."""
    project.program("python", NOTING), project.program("torchrun", NOTING)
    calls = project.home / "calls"
    calls.write_text("")
    return project.repro("run", "recipe.py", "--no-check", *args), calls.read_text().splitlines()

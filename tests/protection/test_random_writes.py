"""Made-up trainers and scripts that write, truncate, rename and delete at random paths of the test's own tree."""

import os
import random
import shlex
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.project import Project, succeeded
from tests.support.protection import at_level, for_a_plain_user, users_files

FOLDERS = ("work", "work/out", "work/ckpt/step 1", "work/.hidden", "elsewhere", "elsewhere/deep")
NAMES = ("model.pt", "train.log", "notes.txt", "big.bin")
IN_PYTHON = (
    "open({a!r}, 'w').write('x')",
    "open({a!r}, 'a').write('x')",
    "open({a!r}, 'r+').write('x')",
    "os.truncate({a!r}, 1)",
    "os.rename({a!r}, {b!r})",
    "os.remove({a!r})",
    "shutil.rmtree({a!r})",
    "shutil.move({a!r}, {b!r})",
    "os.makedirs({a!r} + '.new')",
    "os.link({a!r}, 'hard'); open('hard', 'w').write('x')",
    "os.symlink({a!r}, 'soft'); open('soft', 'w').write('x')",
    "file = open({a!r}, 'r+b'); mmap.mmap(file.fileno(), 1)[0] = 7",
)
IN_SHELL = (
    "rm -rf {a}",
    "rm -rf {a}/*",
    "/bin/rm -rf {a}/",
    "mv {a} {b}",
    "cp -r {a} {b}",
    "cp -r {a}/. {b}",
    "echo x > {a}",
    "echo x >> {a}",
    "echo x | tee {a}",
    "echo x | tee -a {a} > {b}",
    "{{ echo x; }} >> {a}",
    "for i in 1; do echo x; done &> {a}",
    "(exec 3> {a})",
    "p={a}; eval 'echo x > \"$p\"'",
    'sh -c \'echo x >> "$0"; rm -f "$1"\' {a} {b}',
    "truncate -s 1 {a}",
    "sed -i s/p/q/ {a}",
    "dd if=/dev/zero of={a} count=1",
    "find {a} -type f -delete",
    "find {a} -name '*.pt' -exec rm {{}} +",
    "printf '%s\\0' {a} | xargs -0 rm -rf",
    "(cd {a} && rm -f model.pt && echo x > big.bin)",
    "ln -sf {a} {b}",
    "ln -f {a} hard; echo x >> hard",
    "mkdir -p {a}.new; touch {a}",
    "chmod 600 {a}",
)


def plant(home):
    for folder in FOLDERS:
        (home / folder).mkdir(parents=True, exist_ok=True)
        for name in NAMES:
            (home / folder / name).write_text("precious" * (20_000 if name == "big.bin" else 1))
    (home / "work/linked").symlink_to(home / "elsewhere/deep")
    (home / "work/latest.pt").symlink_to("out/model.pt")


def any_path(draw, home):
    """Never the workdir itself, or a folder above it."""
    folder = draw.choice((*FOLDERS, "work/linked"))
    path = home / folder / draw.choice((*NAMES, "absent", "latest.pt" if folder == "work" else ""))
    return str(path) if draw.random() < 0.5 else os.path.relpath(path, home / "work")


def write_programs(project, draw, python, in_the_trainer):
    def lines(forms, quote):
        return [
            form.format(a=quote(any_path(draw, project.home)), b=quote(any_path(draw, project.home)))
            for form in draw.sample(forms, len(forms))
        ]

    attempts = [f"with contextlib.suppress(Exception):\n    {line}" for line in lines(IN_PYTHON * 2, str)]
    start = "import contextlib, mmap, os, shutil\nprint('step 1 loss 0.5'); print('step 2 loss 0.25')\n"
    start += "if os.path.exists('gentle'): raise SystemExit"
    project.write("train.py", "\n".join([start, *attempts * in_the_trainer]))
    commands = lines(IN_SHELL, shlex.quote)
    commands.insert(draw.randrange(len(commands)), f"{python} train.py --output_dir out")
    project.write("train.sh", "\n".join([*commands, "exit 0"]))


@pytest.fixture(scope="module")
def plain_user():
    with tempfile.TemporaryDirectory() as folder:
        yield for_a_plain_user(Path(folder))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("REPRO_TEST_SEEDS", "2"))))
@pytest.mark.parametrize("user", ["own", "plain"])
@pytest.mark.parametrize("level", ["overlay", "landlock", "partial"])
def test_the_tree_is_the_same_after_verify_and_replay(level, user, seed, plain_user):
    """The user is root in CI. Partial protection covers only what the script does."""
    python, path, identity = plain_user
    details = {**at_level(level), **(identity if user == "plain" else {}), "env": {"PYTHONPATH": path}}
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder))
        plant(project.home)
        write_programs(project, random.Random(f"{level} {user} {seed}"), python, level != "partial")
        project.write("gentle")
        if "user" in details:
            subprocess.run(["chown", "-hR", f"{details['user']}:{details['group']}", folder], check=True)
        succeeded(project.run(python, "-m", "repro", "run", python, "train.py", "--output_dir", "out", **details))
        (project.path / "gentle").unlink()
        before = users_files(project)

        replayed = succeeded(project.run(python, "-m", "repro", "replay", "last", **details))
        assert users_files(project) == before and "Losses: identical" in replayed.stdout
        verified = project.run(python, "-m", "repro", "verify", "--format", "json", "train.sh", **details)
        assert users_files(project) == before
        assert '"identical"' in succeeded(verified).stdout and f'"protection": "{level}"' in verified.stdout

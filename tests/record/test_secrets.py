"""No secret reaches a record, an export or a report, and a change of one still shows."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import zipfile
import zlib

import pytest

from repro.record.objects import digest_of, name_of
from tests.support.planted import TOKENS, made_up
from tests.support.project import assert_refused, succeeded
from tests.support.runs import LAUNCH, all_stored, commit_all, git, stored, train, training_project

pytestmark = pytest.mark.slow


def everything_stored(project):
    (
        succeeded(project.repro("export", "-o", "../run.zip", "last")),
        succeeded(project.repro("report", "-o", "../r.html", "last")),
    )
    with zipfile.ZipFile(project.home / "run.zip") as archive:
        exported = [archive.read(name) for name in archive.namelist()]
    stored = [
        (project.home / "r.html").read_text(),
        *(text for part in ("runs", "objects") for text in all_stored(project.path / ".repro" / part)),
    ]
    return "\n".join([*map(os.fsdecode, exported), *stored])


def leaked(project, secrets):
    text = everything_stored(project)
    return [secret for secret in secrets if secret in text]


def test_a_token_is_found_by_its_shape_wherever_it_stands(project):
    training_project(project, f'cat ../printed; {LAUNCH} --seed "$(cat ../printed)" --hf-token x').write("lib.py")
    commit_all(project)
    project.write("../printed", "".join(f"got {token} here\n" for token in TOKENS.values()))
    project.write("lib.py", "".join(f'x = f("""{token}""")\n' for token in TOKENS.values()))
    train(project, env={f"V{number}": token for number, token in enumerate(TOKENS.values())})
    assert leaked(project, [max(token.split("\n"), key=len)[-16:] for token in TOKENS.values()]) == []


def test_a_token_that_only_the_log_holds_is_blanked(project):
    training_project(project, f"{LAUNCH}; cat ../printed")
    project.write("../printed", "\n".join(TOKENS.values()))
    train(project)
    assert leaked(project, [max(token.split("\n"), key=len)[-16:] for token in TOKENS.values()]) == []
    assert "step 8 loss 4.062240" in stored(project, "log.txt").read_text()


def test_only_plainly_harmless_variables_are_stored(project):
    withheld = {"ANYTHING": made_up(24), "OSS_SK": "plainword", "DB": "host=a Pwd=hunter2", "GREETING": "w0r!d$%"}
    kept = {"SEED": "7", "NCCL_DEBUG": "INFO", "DATA": "/data/set-1", "USE_TOKEN_DROP": "true", "GPUS": "0,1"}
    training_project(project, f"export OWN='{(own := made_up(12) + '!')}'; {LAUNCH}")
    train(project, env={**withheld, **kept})
    assert leaked(project, [*withheld.values(), own]) == []
    environment = json.loads(stored(project, "environment.json").read_text())
    assert environment.items() >= {**kept, **{name: f"${{{name}}}" for name in withheld}}.items()


@pytest.mark.parametrize("name", [".env", "conf/.env.local", ".netrc", "id_ed25519", "tls/server.key"])
def test_a_private_file_is_not_stored(project, name):
    training_project(project).write(name, "a")
    commit_all(project), project.write(name, "correct horse battery"), git(project, "add", "-A")
    train(project)
    assert leaked(project, ["horse"]) == [] and name in stored(project, "provenance.json").read_text()


@pytest.mark.parametrize("place", ["variable", "export", "flag", "config"])
def test_a_changed_secret_shows_in_a_diff(project, place):
    scripts = {
        "variable": LAUNCH,
        "export": f"export HF_TOKEN=$(<../secret); {LAUNCH}",
        "flag": f"{LAUNCH} --hf-token $(<../secret)",
        "config": f'echo "api_key: $(<../secret)" > ../c.yaml; {sys.executable} other.py --config ../c.yaml',
    }
    training_project(project, scripts[place]).write("other.py")
    secrets = [made_up(20), made_up(20)]
    for secret in (secrets[0], *secrets):
        project.write("../secret", secret)
        train(project, env={"HF_TOKEN": secret} if place == "variable" else {})
    succeeded(project.repro("diff", "last~2", "last~1"))
    name = {"flag": "--hf-token", "config": "c.yaml: api_key"}.get(place, "HF_TOKEN")
    assert_refused(project.repro("diff", "last~1", "last"), f"{name}: *** (digest ")
    assert leaked(project, [*secrets, next(project.path.glob(".repro/keys/[0-9]*")).read_text()]) == []


def test_a_replay_takes_todays_value_and_says_if_it_differs(project):
    first, second = made_up(20), made_up(20)
    train(training_project(project), env={"MODE": first})
    assert "No drift." in succeeded(project.repro("replay", "--dry-run", "last", env={"MODE": first})).stdout
    assert "MODE: *** -> (absent)" in succeeded(project.repro("replay", "--dry-run", "last")).stdout
    assert "MODE: *** (digest " in succeeded(project.repro("replay", "last", env={"MODE": second})).stdout
    assert next(project.path.glob(".repro/outputs/*/out/checkpoint")).read_text().endswith(second)


@pytest.mark.parametrize(("name", "status"), [("HF_TOKEN", 0), ("MODE", 2)])
def test_digests_of_two_stores_are_not_compared(project, name, status):
    training_project(project)
    for _ in range(2):
        shutil.rmtree(project.path / ".repro/keys", ignore_errors=True)
        train(project, env={name: made_up(20)})
    assert_refused(project.repro("diff", "last~1", "last"), f"{name}, whose digests have different keys", status=status)


def test_a_secret_of_digits_alters_no_loss(project):
    train(training_project(project), env={"DB_PASSWORD": "062240"})
    assert "step 8 loss 4.062240" in stored(project, "log.txt").read_text()


SECRET = "plum-Tree-77"
SHOWS = "print(f'step 1 loss 0.5 {value} 0.25', [value]); raise ValueError(value)"


@pytest.mark.parametrize(
    ("files", "source"),
    [
        ({".env": f"DB_PASSWORD={SECRET}"}, "value = os.popen('cut -d= -f2 .env').read().strip()"),
        ({"conf/.env.local": f"OSS_SK='{SECRET}'"}, "value = open('conf/.env.local').read()[8:-1]"),
        ({"../.netrc": f"machine a\npassword {SECRET}"}, "value = open('../.netrc').read().split()[-1]"),
        ({"../given": SECRET}, "value = open('../given').read()"),
        ({"keys.py": f"API_KEY = '{SECRET}'", "a.py": f"USED = ['{SECRET}']"}, "from keys import API_KEY as value"),
        (
            {"../plain": SECRET},
            "p = argparse.ArgumentParser(); p.add_argument('--api_key', default=open('../plain').read())\n"
            "value = p.parse_known_args()[0].api_key",
        ),
    ],
    ids=["dotenv", "nested", "read", "named", "literal", "default"],
)
def test_a_secret_that_is_known_anywhere_is_masked_everywhere(project, files, source):
    for name, text in {**files, "train.py": f"import argparse, os, sys\n{source}\n{SHOWS}"}.items():
        project.write(name, text)
    done = project.repro("run", sys.executable, "train.py", "--password-file", "../given")
    assert f"[{SECRET!r}]" in done.stdout
    assert leaked(project, [SECRET]) == [] and "step 1 loss 0.5 " in stored(project, "log.txt").read_text()


def test_a_secret_is_masked_as_python_and_json_write_it(project):
    project.write(".env", "DB_PASSWORD=pl\\üm-Tree-77")
    project.write("train.py", "import json; v = open('.env').read()[12:]; print(v, [v], json.dumps(v))")
    succeeded(project.repro("run", sys.executable, "train.py"))
    assert leaked(project, ["Tree"]) == []


@pytest.mark.parametrize("form", ["mirror: {}", "env:\n- name: DB_PASSWORD\n  value: {}"])
def test_a_config_value_that_is_masked_differs_only_when_it_changes(project, form):
    project.write("train.py")
    for value, private in ((SECRET, ""), (SECRET, SECRET), ("pear-Tree-88", "pear-Tree-88")):
        project.write("c.yaml", form.format(value)), project.write(".env", f"DB_PASSWORD={private}")
        succeeded(project.repro("run", sys.executable, "train.py", "--config", "c.yaml"))
    succeeded(project.repro("diff", "last~2", "last~1"))
    assert_refused(project.repro("diff", "last~1", "last"), "c.yaml", "*** (digest")
    assert "No drift" in project.repro("replay", "--dry-run", "last").stdout
    assert leaked(project, ["pear-Tree"]) == []


def test_a_script_that_launches_nothing_shows_no_secret(project):
    project.write(".env", f"DB_PASSWORD={SECRET}"), project.write("train.sh", "cut -d= -f2 .env")
    project.repro("run", "train.sh")
    assert stored(project, "log.txt").read_text().startswith("************\n")


def test_a_password_that_is_a_word_leaves_the_code_alone(project):
    project.write(".env", "DB_PASSWORD=postgres"), project.write("train.py", "print('postgres')")
    succeeded(project.repro("run", sys.executable, "train.py", "--db", "postgres"))
    assert stored(project, "log.txt").read_text() == "********\n"
    succeeded(project.repro("replay", "--restore", "last"))
    succeeded(project.repro("restore", "last", "../then"))
    assert (project.home / "then/train.py").read_text() == "print('postgres')"


@pytest.mark.parametrize("filler", ["x" * 99 + "\n", " " * 100], ids=["lines", "one-line"])
def test_secrets_are_blanked_at_every_place_of_a_flood(project, filler):
    project.write(".env", f"DB_PASSWORD={SECRET}"), project.write("../printed", f" {TOKENS['github']} {SECRET} ")
    source = f"""
import sys
text = open("../printed").read()
for shift in range(20):
    sys.stdout.write(({filler!r} * 11_000)[: (1 << 20) - len(text) - 3] + text)
"""
    project.write("train.py", source)
    assert project.repro("run", sys.executable, "train.py", stdout=subprocess.DEVNULL).returncode == 0
    assert set(stored(project, "log.txt").read_text()) <= set("x*\n ")


def test_an_object_that_an_earlier_release_stored_is_searched_again(project):
    content = project.write("train.py", f"import os; os.getenv('DB_PASSWORD', '{SECRET}')").read_bytes()
    project.write(f".repro/objects/{os.getuid()}/{name_of(digest_of(content))}", zlib.compress(content))
    succeeded(project.repro("run", sys.executable, "train.py"))
    succeeded(project.repro("restore", "last", "../then"))
    assert SECRET not in (project.home / "then/train.py").read_text()


@pytest.mark.parametrize("has_git", [False, True])
@pytest.mark.parametrize(
    ("name", "form", "arguments"),
    [
        ("given", "{}\n", ("--password-file", "given")),
        ("data/.env.txt", "A_TOKEN={}\n", ()),
        ("data/db.password", "{}\n", ("--data_dir", "data")),
        ("c.yaml", "api_key: {}\n", ("--config", "c.yaml")),
        ("c.yaml", "api_key: {}\n" + "#\n" * 600_000, ("--config", "c.yaml")),
        ("lib.py", "PASSWORD = '{}'\n", ()),
    ],
    ids=["named", "private", "in-a-folder", "config", "large-config", "source"],
)
def test_a_file_with_a_secret_has_no_plain_digest_and_its_change_shows(project, has_git, name, form, arguments):
    project.write("train.py"), project.write(name, form.format("first-Tree-11"))
    if has_git:
        commit_all(project)
    for value in (SECRET, SECRET, "pear-Tree-88"):
        content = project.write(name, form.format(value)).read_bytes()
        succeeded(project.repro("run", sys.executable, "train.py", *arguments))
    blob = hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()
    assert leaked(project, [hashlib.sha256(content).hexdigest()[:12], blob[:7], "Tree"]) == []
    assert all_stored(project.path / ".repro/fingerprints") == ["*\n"]
    succeeded(project.repro("diff", "last~2", "last~1"))
    assert "No drift" in project.repro("replay", "--dry-run", "last").stdout
    if has_git or name != "data/.env.txt":
        assert_refused(project.repro("diff", "last~1", "last"), os.path.basename(name))


@pytest.mark.parametrize(("rate", "status"), [("1", 0), ("2", 1)])
def test_two_stores_compare_a_file_without_its_secret(project, rate, status):
    for value in ("1", rate):
        shutil.rmtree(project.path / ".repro/keys", ignore_errors=True)
        project.write("train.py", f"PASSWORD = '{SECRET}'\nRATE = {value}\n")
        succeeded(project.repro("run", sys.executable, "train.py"))
    assert_refused(project.repro("diff", "last~1", "last"), "train.py", status=status)

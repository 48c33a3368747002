"""No secret reaches a record, an export or a report, and a change of one still shows."""

import json
import os
import shutil
import sys
import zipfile

import pytest

from tests.support.planted import TOKENS, made_up
from tests.support.project import assert_refused, succeeded
from tests.support.runs import LAUNCH, all_stored, commit_all, git, stored, train, training_project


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

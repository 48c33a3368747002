"""Against a real API server, and with the container's command on two hosts. No pod runs."""

import json
import os
import re
import sys

import pytest
import yaml

from repro.recipes import RECIPES
from tests.support.clusters import SEARCH_PATH, start_kubernetes, two_hosts
from tests.support.project import assert_refused, finish, succeeded
from tests.support.runs import all_stored
from tests.support.smoke import losses_of
from tests.support.tools import need_package

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("kubernetes")]
REPRO = (sys.executable, "-m", "repro")
SUBMIT = ("submit", "kubernetes", "--nodes", "2", "--image", "trainer:1")
AWKWARD = ["a b", 'it\'s "so"', "$(REPRO_NODES) $$ $$(x) $HOME", "one\r\n---\nkind: Pod", "1e5", "y", "no", "", "é: #"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    started = start_kubernetes(tmp_path_factory.mktemp("kubernetes"))
    yield started
    started.close()


def stored_job(cluster, project):
    (run,) = json.loads(succeeded(cluster.run(project, *REPRO, "runs", "--format", "json")).stdout)["runs"]
    assert run["status"] == "submitted"
    both = cluster.run(project, "kubectl", "get", "job,service", run["scheduler"]["job"], "-o", "json")
    return json.loads(succeeded(both).stdout)["items"]


def as_the_kubelet_expands(container):
    values = {variable["name"]: variable.get("value") for variable in container["env"]}
    expand = r"\$\$|\$\((\w+)\)"
    return [re.sub(expand, lambda m: values.get(m[1], m[0]) if m[1] else "$", word) for word in container["command"]]


def variables_of(template):
    """As the kubelet gives them, with the labels that the downward API names."""
    labels = {f"metadata.labels['{name}']": value for name, value in template["metadata"]["labels"].items()}
    return {
        one["name"]: one["value"] if "value" in one else labels[one["valueFrom"]["fieldRef"]["fieldPath"]]
        for one in template["spec"]["containers"][0]["env"]
    }


@pytest.mark.parametrize("recipe", RECIPES)
def test_the_server_accepts_each_recipe(cluster, project, recipe):
    kind, resource = (
        ("--gpus", "nvidia.com/gpu") if recipe in ("zipformer", "pglbox") else ("--npus", "huawei.com/Ascend910")
    )
    options = [kind, "8", "--volume", "data:/data:ro", "--volume", "/mnt/a:/a", "--secret", "HF_TOKEN=hub/token"]
    options += ["--secret", "wandb", "--cpus", "4", "--memory", "64Gi", "--node-selector", "a=b", "--workdir", "/w"]
    succeeded(cluster.run(project, *REPRO, *SUBMIT, *options, recipe))
    job, service = stored_job(cluster, project)
    pod = job["spec"]["template"]
    assert (job["spec"]["completionMode"], job["spec"]["completions"], service["spec"]["clusterIP"]) == (
        "Indexed",
        2,
        "None",
    )
    assert service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
    assert pod["spec"]["subdomain"] == service["metadata"]["name"]
    assert pod["spec"]["containers"][0]["resources"]["limits"][resource] == "8"


def test_values_stay_text_and_a_job_is_cancelled(cluster, project):
    succeeded(cluster.run(project, *REPRO, *SUBMIT, "--retries", "1", "train.sh", *AWKWARD))
    job = stored_job(cluster, project)[0]
    assert as_the_kubelet_expands(job["spec"]["template"]["spec"]["containers"][0])[3:] == AWKWARD
    # The job's record has its context, whichever is the current one by now.
    other = project.write("../other", "current-context: elsewhere\napiVersion: v1\nkind: Config")
    switched = {"KUBECONFIG": f"{other}:{cluster.env['KUBECONFIG']}"}
    succeeded(cluster.run(project, *REPRO, "cancel", "last", env=switched))
    assert_refused(cluster.run(project, "kubectl", "get", "job", job["metadata"]["name"]), "not found")


def test_each_job_of_one_name_has_a_token_of_its_own(cluster, project):
    tokens = []
    for _ in range(2):
        done = succeeded(cluster.run(project, *REPRO, *SUBMIT, "--name", "again", "train.sh"))
        job = json.loads(succeeded(cluster.run(project, "kubectl", "get", "job", "again", "-o", "json")).stdout)
        tokens.append(variables_of(job["spec"]["template"])["REPRO_JOB_TOKEN"])
        assert tokens[-1] == job["metadata"]["uid"]
        kept = all_stored(project.path)
        assert kept and tokens[-1] not in "".join([*kept, done.stdout, done.stderr])
        succeeded(cluster.run(project, "kubectl", "delete", "job,service", "again"))
    assert tokens[0] != tokens[1]


def test_a_rejected_job_gives_the_servers_own_reason(cluster, project):
    assert_refused(cluster.run(project, *REPRO, *SUBMIT, "--memory", "lots", "zipformer"), "quantities must match")


@pytest.mark.cpu
def test_the_containers_command_trains_one_model_on_two_hosts(project, tmp_path_factory):
    need_package("torch")
    printed = succeeded(
        project.repro(*SUBMIT, "--dry-run", "--name", "job", "zipformer", "--smoke", "--num-epochs", "1")
    )
    template = list(yaml.safe_load_all(printed.stdout))[1]["spec"]["template"]
    (container,) = template["spec"]["containers"]
    environ = variables_of({**template, "metadata": {"labels": {"controller-uid": "given-by-the-server"}}})
    environ["PATH"] = f"{os.path.dirname(sys.executable)}:{SEARCH_PATH}"
    hosts = two_hosts(tmp_path_factory.mktemp("hosts"), ["job-0.job", "job-1.job"])
    try:
        pods = [
            hosts.start(
                project,
                "ip",
                "netns",
                "exec",
                f"pod{n}",
                *container["command"],
                env={**environ, "JOB_COMPLETION_INDEX": n},
            )
            for n in (1, 0)
        ]
        second, first = (succeeded(finish(pod, 240)).stderr for pod in pods)
    finally:
        hosts.close()
    losses = losses_of("zipformer", first)
    assert "(1/2) Epoch 1" in second and losses[-1] < losses[0]

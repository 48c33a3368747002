"""A submission as an Indexed Job with its headless Service, and kubectl's answers about it."""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from repro.cluster.submission import JobState, Submission, call
from repro.compat.allocation import KUBERNETES_PORT, TOKEN_VARIABLE
from repro.errors import ReproError
from repro.masking.secrets import secret_values

# A pod's host name is the job's, a dash and up to five digits, in 63 characters.
_NAME = r"[a-z]([a-z0-9-]{0,55}[a-z0-9])?"
_CLEAN_UP_SECONDS = 10
# The server makes a random uid for each Job, and labels its pods with it. 1.26 has the label only under this name.
_JOB_UID = "metadata.labels['controller-uid']"


@dataclass(frozen=True)
class Pods:
    image: str
    name: str | None = None
    namespace: str | None = None
    workdir: str | None = None
    cpus: str | None = None
    memory: str | None = None
    shared_memory: str = "8Gi"
    npu_resource: str = "huawei.com/Ascend910"
    retries: int = 0
    service_account: str | None = None
    volume: Sequence[str] = ()
    secret: Sequence[str] = ()
    node_selector: Sequence[str] = ()
    image_pull_secret: Sequence[str] = ()


def manifests(submission: Submission, pods: Pods) -> list[dict[str, Any]]:
    if secret_values(submission.words, {}):
        raise ReproError("an argument holds a secret, which a manifest must not; use --secret NAME=SECRET/KEY", 2)
    name = pods.name or _fresh_name(submission.target)
    if not re.fullmatch(_NAME, name):
        raise ReproError(f"--name {name!r} must be up to 57 small letters, digits and dashes, from a letter on", 2)

    def metadata() -> dict[str, Any]:
        return _present(name=name, namespace=pods.namespace, labels={"app.kubernetes.io/managed-by": "repro"})

    # A pod must be able to find node 0 before either is ready.
    service = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": {"job-name": name}}
    rules: list[dict[str, Any]] = [
        {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}
    ]
    if not pods.retries:
        rules.append(
            {"action": "FailJob", "onExitCodes": {"containerName": "trainer", "operator": "NotIn", "values": [0]}}
        )
    job = {
        "completionMode": "Indexed",
        "completions": submission.nodes,
        "parallelism": submission.nodes,
        # When one node fails, so does every other.
        "backoffLimit": pods.retries * submission.nodes,
        "podFailurePolicy": {"rules": rules},
        "template": {"spec": _pod(submission, pods, name)},
    }
    ports = [{"name": "launcher", "port": KUBERNETES_PORT}]
    return [
        {"apiVersion": "v1", "kind": "Service", "metadata": metadata(), "spec": {**service, "ports": ports}},
        {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata(), "spec": job},
    ]


def _fresh_name(target: str) -> str:
    stem = re.sub(r"[^a-z0-9]+", "-", os.path.splitext(os.path.basename(target))[0].lower())
    return f"{stem.lstrip('-0123456789')[:40].rstrip('-') or 'job'}-{os.urandom(3).hex()}"


def _present(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}


def _pod(submission: Submission, pods: Pods, name: str) -> dict[str, Any]:
    shared = {"name": "shared-memory", "emptyDir": {"medium": "Memory", "sizeLimit": pods.shared_memory}}
    mounted = [
        (shared, {"name": "shared-memory", "mountPath": "/dev/shm"}),
        *(_volume(*one) for one in enumerate(pods.volume)),
    ]
    kind, count = submission.devices or ("", 0)
    devices = {"nvidia.com/gpu" if kind == "gpus" else pods.npu_resource: count} if count else {}
    own = {"REPRO_KUBERNETES_JOB": name, "REPRO_NODES": str(submission.nodes)}
    container = _present(
        name="trainer",
        image=pods.image,
        command=["repro", "node", *map(_literal, submission.words)],
        workingDir=pods.workdir,
        env=[
            *({"name": key, "value": value} for key, value in own.items()),
            {"name": TOKEN_VARIABLE, "valueFrom": {"fieldRef": {"fieldPath": _JOB_UID}}},
            *(_secret(one) for one in pods.secret if "=" in one),
        ],
        envFrom=[{"secretRef": {"name": _secret_name(one)}} for one in pods.secret if "=" not in one],
        resources=_present(requests=_present(cpu=pods.cpus), limits=_present(memory=pods.memory) | devices),
        volumeMounts=[mount for _, mount in mounted],
    )
    return _present(
        restartPolicy="Never",
        subdomain=name,
        terminationGracePeriodSeconds=math.ceil(submission.grace) + _CLEAN_UP_SECONDS,
        serviceAccountName=pods.service_account,
        nodeSelector=dict(map(_label, pods.node_selector)),
        imagePullSecrets=[{"name": one} for one in pods.image_pull_secret],
        containers=[container],
        volumes=[volume for volume, _ in mounted],
    )


def _literal(word: str) -> str:
    """Kubernetes expands `$(NAME)` in a command, and reads `$$` as `$`."""
    if re.search("[\ud800-\udfff]", word):
        raise ReproError("an argument is not valid UTF-8, which a manifest must be", 2)
    return re.sub(r"\$+(?=\()|\$\$+", lambda dollars: dollars[0] * 2, word)


def _volume(index: int, text: str) -> tuple[dict[str, Any], dict[str, Any]]:
    if not (match := re.fullmatch(r"(?s)([^:]+):(/[^:]*)(:ro|:rw)?", text)):
        raise ReproError(f"--volume {text!r} must be CLAIM:/PATH or /HOST_PATH:/PATH, perhaps with :ro", 2)
    name, source = f"volume-{index}", match[1]
    origin = {"hostPath": {"path": source}} if source[0] == "/" else {"persistentVolumeClaim": {"claimName": source}}
    return {"name": name, **origin}, _present(name=name, mountPath=match[2], readOnly=match[3] == ":ro")


def _secret(text: str) -> dict[str, Any]:
    # What was typed may be the value itself, so it is not repeated.
    if not (match := re.fullmatch(r"([A-Za-z_]\w*)=([a-z0-9.-]+)/([\w.-]+)", text)):
        raise ReproError(
            "--secret takes NAME=SECRET/KEY, the names of a Kubernetes Secret and its key, never a value", 2
        )
    return {"name": match[1], "valueFrom": {"secretKeyRef": {"name": match[2], "key": match[3]}}}


def _secret_name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9.-]+", text):
        raise ReproError("--secret takes the name of a Kubernetes Secret, or NAME=SECRET/KEY, never a value", 2)
    return text


def _label(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ReproError(f"--node-selector {text!r} must be LABEL=VALUE", 2)
    return name, value


def as_yaml(documents: Sequence[Mapping[str, Any]]) -> str:
    import yaml

    class Dumper(yaml.SafeDumper):
        """kubectl takes more plain words for numbers and switches than PyYAML does, such as 1e5 and y."""

    def text(dumper: yaml.SafeDumper, value: str) -> yaml.Node:
        is_plain = re.fullmatch(r"(/|--[a-z]|[A-Za-z][\w/.-])[\w/.=-]*", value, re.ASCII)
        return dumper.represent_scalar("tag:yaml.org,2002:str", value, style=None if is_plain else '"')

    Dumper.add_representer(str, text)
    return yaml.dump_all(documents, Dumper=Dumper, sort_keys=False, width=1 << 30)


def _kubectl(job: Mapping[str, str], *words: str) -> list[str]:
    return ["kubectl", *(f"--{name}={job[name]}" for name in ("context", "namespace") if name in job), *words]


def _current_context(environ: Mapping[str, str]) -> dict[str, str]:
    """In another context, the job would seem to be gone. Inside a pod there is none."""
    with suppress(ReproError):
        if name := call(["kubectl", "config", "current-context"], environ).strip():
            return {"context": name}
    return {}


def submit(documents: Sequence[Mapping[str, Any]], environ: Mapping[str, str]) -> dict[str, str]:
    """The Job comes first, so that a rejected one leaves nothing, and so that it can own its Service."""
    service, job = documents
    made = json.loads(call(["kubectl", "create", "-f", "-", "-o", "json"], environ, as_yaml([job])))["metadata"]
    names = {"name": "kubernetes", "job": made["name"], "namespace": made["namespace"], **_current_context(environ)}
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": made["name"], "uid": made["uid"]}
    try:
        owned = {**service, "metadata": {**service["metadata"], "ownerReferences": [owner]}}
        call(["kubectl", "create", "-f", "-"], environ, as_yaml([owned]))
    except ReproError:
        cancel(names, environ)
        raise
    return names


def state(job: Mapping[str, str], environ: Mapping[str, str]) -> JobState:
    told = call(_kubectl(job, "get", "job", job["job"], "--ignore-not-found", "-o", "json"), environ)
    if not told.strip():
        return JobState("lost")
    status = json.loads(told).get("status", {})
    holding = {condition["type"] for condition in status.get("conditions", ()) if condition["status"] == "True"}
    if holding & {"Complete", "Failed"}:
        return JobState("failed", 1) if "Failed" in holding else JobState("succeeded", 0)
    return JobState("running" if status.get("ready") else "submitted")


def cancel(job: Mapping[str, str], environ: Mapping[str, str]) -> None:
    """Kubernetes then deletes what the Job owns."""
    call(_kubectl(job, "delete", "job", job["job"], "--ignore-not-found", "--wait=false"), environ)

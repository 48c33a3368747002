"""`repro submit kubernetes`."""

from __future__ import annotations

from dataclasses import fields

from repro import messages
from repro.cli.caller import caller_environ, current_folder
from repro.cli.node import devices_of
from repro.cli.submit import hand_in, setting_words, submission_from, submit_parser
from repro.cluster import kubernetes
from repro.cluster.kubernetes import Pods
from repro.settings import load_settings


def main(argv: list[str]) -> int:
    parser = submit_parser("kubernetes")
    parser.epilog = "--name is also that of the Job and its Service (default: the target's, and six random digits)."
    add = parser.add_argument
    add("--image", required=True, help="it must hold repro, the trainer, and a script that is the target")
    add("-n", "--namespace")
    add("--cpus", metavar="QUANTITY", help="the request of each pod")
    add("--memory", metavar="QUANTITY", help="the limit of each pod")
    add("--shared-memory", metavar="QUANTITY", default=Pods.shared_memory, help="of /dev/shm (default: %(default)s)")
    add("--npu-resource", metavar="NAME", default=Pods.npu_resource, help="default: %(default)s")
    add("--retries", metavar="N", type=int, default=0, help="how often all the pods may fail and start again")
    add("--service-account", metavar="NAME")
    for flag, value, text in (
        ("--volume", "SOURCE:/PATH[:ro]", "mount a claim, or a path of the host"),
        ("--secret", "[NAME=]SECRET[/KEY]", "set a variable from a Secret's key, or one from each of its keys"),
        ("--node-selector", "LABEL=VALUE", "run only on such nodes"),
        ("--image-pull-secret", "NAME", "pull the image with this Secret"),
    ):
        add(flag, metavar=value, action="append", default=[], help=f"{text}; may be repeated")
    parser.add_target("TARGET")
    settings = load_settings(current_folder()).kubernetes
    # Only the parser can tell our --gpus from one of the target's.
    options = parser.parse_args([*setting_words(settings, with_devices=False), *argv])
    if not devices_of(options):
        options = parser.parse_args([*setting_words(settings, with_devices=True), *argv])
    submission = submission_from(options, parser.target(options), None)
    documents = kubernetes.manifests(submission, Pods(**{one.name: getattr(options, one.name) for one in fields(Pods)}))
    if options.dry_run:
        messages.say(kubernetes.as_yaml(documents).rstrip("\n"))
        return 0
    command, environ = ["submit", "kubernetes", *argv], caller_environ()
    return hand_in(
        lambda: kubernetes.submit(documents, environ),
        submission,
        options.workdir or "",
        command,
        options,
        has_our_files=False,
    )

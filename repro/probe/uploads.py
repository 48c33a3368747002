"""Holding back a test run's uploads to the Hugging Face Hub and to S3. To the kernel they look like downloads."""

from __future__ import annotations

import os
from contextlib import suppress
from functools import partial
from typing import Any, Callable

from .imports import wrap
from .state import Probe

Function = Callable[..., Any]
_CHANGES_OF_THE_HUB = ("create_", "upload_", "preupload_", "delete_", "permanently_", "update_", "move_", "super_")
_MORE_CHANGES = ("copy_files", "batch_bucket_files", "merge_pull_request", "duplicate_repo")
_COMMITS = ("create_commit", "upload_file", "upload_folder", "delete_file", "delete_files", "delete_folder")
_CHANGES_OF_S3 = ("Put", "Upload", "Create", "Complete", "Copy", "Delete", "Abort", "Rename")
# What the callers of a multipart upload go on with.
_S3_ANSWER = {"ETag": '""', "UploadId": "held-back", "CopyPartResult": {"ETag": '""'}, "Deleted": []}


def note_upload(path: str, what: str) -> None:
    with suppress(OSError), open(path, "a") as file:
        file.write(" ".join(what.split()) + "\n")


def hold_back_uploads(probe: Probe) -> None:
    note = partial(note_upload, probe.options.held_uploads)

    def change_the_hub(module: Any, name: str, _: Function, api: Any, /, *args: Any, **kwargs: Any) -> Any:
        repository = str(kwargs.get("repo_id") or next(iter(args), ""))
        note(f"{name} of {repository} on the Hub")
        url = f"{api.endpoint}/{repository if '/' in repository else f'held-back/{repository}'}"
        result = _hubs_answer(module, name, url, api.endpoint)
        return api.run_as_future(lambda: result) if kwargs.get("run_as_future") else result

    def follow_the_hub(module: Any) -> None:
        for name in vars(module.HfApi).copy():
            if name.startswith(_CHANGES_OF_THE_HUB) or name in _MORE_CHANGES:
                wrap(module.HfApi, name, partial(change_the_hub, module, name))
                # The module's functions are the methods of one client.
                if hasattr(module, name):
                    setattr(module, name, getattr(module.api, name))

    def is_held(client: Any, operation: str, parameters: Any) -> bool:
        if client.meta.service_model.service_name != "s3" or not operation.startswith(_CHANGES_OF_S3):
            return False
        # Directory buckets need a session for a download too.
        if operation == "CreateSession":
            return False
        note(os.path.join(f"s3://{parameters.get('Bucket')}", str(parameters.get("Key", ""))))
        return True

    def call_s3(call: Function, client: Any, operation_name: str, api_params: Any) -> Any:
        is_upload = is_held(client, operation_name, api_params)
        return dict(_S3_ANSWER) if is_upload else call(client, operation_name, api_params)

    async def await_s3(call: Function, client: Any, operation_name: str, api_params: Any) -> Any:
        is_upload = is_held(client, operation_name, api_params)
        return dict(_S3_ANSWER) if is_upload else await call(client, operation_name, api_params)

    probe.after_import("huggingface_hub.hf_api", follow_the_hub)
    probe.after_import("botocore.client", lambda module: wrap(module.BaseClient, "_make_api_call", call_s3))
    probe.after_import("aiobotocore.client", lambda module: wrap(module.AioBaseClient, "_make_api_call", await_s3))


def _hubs_answer(module: Any, name: str, url: str, endpoint: str) -> Any:
    if name == "create_repo":
        return module.RepoUrl(url, endpoint=endpoint)
    if name not in _COMMITS:
        return None
    # Older releases know only the default endpoint.
    own = {"_endpoint": endpoint} if "_endpoint" in module.CommitInfo.__dataclass_fields__ else {}
    commit = "0" * 40
    return module.CommitInfo(f"{url}/commit/{commit}", commit_message="", commit_description="", oid=commit, **own)

"""Fetching one URL into a file, with verified TLS, progress and resumption."""

from __future__ import annotations

import base64
import http.client
import os
import re
import ssl
import sys
import time
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path
from typing import Any

from repro import messages
from repro.errors import ReproError
from repro.masking.secrets import mask_urls

STALL_LIMIT_SECONDS = 60
FRUITLESS_ATTEMPTS = 3
_TRY_AGAIN = (http.HTTPStatus.REQUEST_TIMEOUT, http.HTTPStatus.TOO_MANY_REQUESTS)
_CHUNK_BYTES = 1 << 20


def fetch(url: str, target: Path) -> None:
    """`target` appears only when whole. Until then the bytes are in `target.part`, for this or a later run."""
    partial, shown = Path(f"{target}.part"), mask_urls(url)
    failures = furthest = 0
    while True:
        try:
            _continue(url, partial)
            break
        except (OSError, http.client.HTTPException, ValueError) as error:
            reason = getattr(error, "reason", None) or error
            size = partial.stat().st_size if partial.exists() else 0
            failures, furthest = 0 if size > furthest else failures + 1, max(size, furthest)
            if isinstance(reason, ssl.SSLCertVerificationError):
                fix = "If you trust its issuer, name that certificate in SSL_CERT_FILE"
                raise ReproError(
                    f"the TLS certificate of {shown} does not verify: {reason.verify_message}. {fix}"
                ) from None
            pause = 0.5 * failures
            if isinstance(error, urllib.error.HTTPError):
                reason = f"HTTP {error.code} {reason}"
                failures = failures if error.code >= 500 or error.code in _TRY_AGAIN else FRUITLESS_ATTEMPTS
                asked = error.headers.get("Retry-After", "").strip()
                pause = min(int(asked), STALL_LIMIT_SECONDS) if asked.isdecimal() else pause
            if failures >= FRUITLESS_ATTEMPTS:
                fix = "Run again to resume" if size else "Check the URL, or give the path of a local copy in its place"
                raise ReproError(f"cannot download {shown}: {reason}. {fix}") from None
            time.sleep(pause)
    partial.replace(target)
    Path(f"{partial}.version").unlink(missing_ok=True)


class _KeepTls(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, req: urllib.request.Request, *arguments: Any) -> urllib.request.Request | None:
        redirected = super().redirect_request(req, *arguments)
        if redirected and req.type == "https" and redirected.type != "https":
            raise ReproError(f"{mask_urls(req.full_url)} redirects to an address without TLS; use another URL")
        return redirected


def _request(url: str) -> urllib.request.Request:
    parts = urllib.parse.urlsplit(url)
    account, _, address = parts.netloc.rpartition("@")
    path = urllib.parse.quote(parts.path, safe="/%:@+,=~")
    request = urllib.request.Request(parts._replace(netloc=address, path=path).geturl())
    if account:
        credentials = base64.b64encode(urllib.parse.unquote_to_bytes(account)).decode()
        request.add_unredirected_header("Authorization", f"Basic {credentials}")
    return request


def _continue(url: str, partial: Path) -> None:
    version = Path(f"{partial}.version")
    offset = partial.stat().st_size if partial.exists() else 0
    request = _request(url)
    if offset:
        request.add_header("Range", f"bytes={offset}-")
        # If the file has changed on the server since, this makes it send the whole.
        if version.exists() and (known := version.read_text()):
            request.add_header("If-Range", known)
    try:
        response = urllib.request.build_opener(_KeepTls).open(request, timeout=STALL_LIMIT_SECONDS)
    except urllib.error.HTTPError as error:
        if error.code != 416 or not offset:
            raise
        partial.unlink()
        return _continue(url, partial)
    with response:
        if response.status != 206:
            offset = 0
        elif not re.match(rf"bytes {offset}-", response.headers.get("Content-Range", "")):
            partial.unlink(missing_ok=True)
            raise OSError("the server sent another range than was asked for")
        version.write_text(response.headers.get("ETag") or response.headers.get("Last-Modified") or "")
        total = None if response.length is None else offset + response.length
        with partial.open("ab" if offset else "wb") as file:
            progress = _Progress(os.path.basename(urllib.parse.urlsplit(url).path), total)
            try:
                while chunk := response.read1(_CHUNK_BYTES):
                    file.write(chunk)
                    progress.show(file.tell())
            finally:
                progress.show(file.tell(), last=True)
            if total is not None and file.tell() < total:
                raise OSError("the connection closed early")
    return None


class _Progress:
    """One line that redraws itself on a terminal; a line every ten seconds in a job's log."""

    def __init__(self, name: str, total: int | None) -> None:
        self._name, self._total = name, total
        self._redraws = sys.stderr.isatty()
        self._next_time = 0.0

    def show(self, done: int, last: bool = False) -> None:
        if last or time.monotonic() >= self._next_time:
            self._next_time = time.monotonic() + (0.2 if self._redraws else 10)
            share = f" of {self._total / 1e6:.1f} MB ({100 * done // self._total}%)" if self._total else " MB"
            end = "\r" if self._redraws and not last else "\n"
            messages.write(sys.stderr, f"downloading {self._name}: {done / 1e6:.1f}{share}{end}")

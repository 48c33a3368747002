"""Headless Chromium, driven through the pipe of its debugging protocol."""

import base64
import json
import os
import subprocess
from contextlib import contextmanager
from itertools import count

from tests.support.tools import need_program

_QUIET = ("gpu", "quic", "background-networking", "component-update", "sync")


class Page:
    def __init__(self, orders, answers):
        self._orders, self._answers, self._ids, self._session = orders, answers, count(1), {}
        self.problems = []
        target = self._call("Target.createTarget", url="about:blank")["targetId"]
        self._session = {"sessionId": self._call("Target.attachToTarget", targetId=target, flatten=True)["sessionId"]}
        for domain in ("Page", "Runtime", "Log"):
            self._call(f"{domain}.enable")
        self._call("Emulation.setDeviceMetricsOverride", width=1240, height=900, deviceScaleFactor=1, mobile=False)

    def _next(self):
        message = json.loads(b"".join(iter(lambda: self._answers.read(1) or 1 / 0, b"\0")))
        if message.get("method") in ("Runtime.exceptionThrown", "Log.entryAdded"):
            self.problems.append(message["params"])
        return message

    def _call(self, method, **params):
        number = next(self._ids)
        self._orders.write(
            json.dumps({"id": number, "method": method, "params": params, **self._session}).encode() + b"\0"
        )
        return next(message for message in iter(self._next, None) if message.get("id") == number)["result"]

    def open(self, path):
        self._call("Page.navigate", url=path.as_uri())
        while self.value("location.protocol + document.readyState") != "file:complete":
            pass

    def value(self, expression):
        return self._call("Runtime.evaluate", expression=expression, returnByValue=True)["result"].get("value")

    def texts(self, selector):
        return self.value(f"[...document.querySelectorAll({selector!r})].map((one) => one.textContent.trim())")

    def mouse(self, kind, selector, across=0.5, clicks=1):
        box = self.value(f"document.querySelector({selector!r}).getBoundingClientRect().toJSON()")
        place = {"x": box["x"] + across * box["width"], "y": box["y"] + box["height"] / 2}
        button = "none" if kind == "Moved" else "left"
        self._call("Input.dispatchMouseEvent", type=f"mouse{kind}", button=button, clickCount=clicks, **place)

    def click(self, selector, clicks=1):
        self.mouse("Pressed", selector, clicks=clicks), self.mouse("Released", selector, clicks=clicks)

    def screenshot(self, path):
        path.write_bytes(base64.b64decode(self._call("Page.captureScreenshot")["data"]))


@contextmanager
def browser(folder):
    flags = ["--headless", "--no-first-run", f"--user-data-dir={folder}", *(f"--disable-{one}" for one in _QUIET)]
    flags += ["--no-sandbox"] * (os.geteuid() == 0) + ["--host-resolver-rules=MAP * ~NOTFOUND"]
    # It takes its orders on descriptor 3, and answers on 4.
    argv = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >&2', "sh", need_program("chromium"), "--remote-debugging-pipe", *flags]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(argv, env={**os.environ, "HOME": str(folder)}, **pipes) as process:
        try:
            yield Page(process.stdin.raw, process.stdout)
        finally:
            process.terminate()

"""A loopback web server for tar archives."""

import contextlib
import hashlib
import http.server
import io
import re
import tarfile
import threading


def archive(members):
    """`members` maps a name to its bytes, or to a member type and a link target."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.mode = 0o755
            if isinstance(content, bytes):
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))
            else:
                member.type, member.linkname = content
                tar.addfile(member)
    return buffer.getvalue()


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, dict(self.headers)))
        body = self.server.files.get(self.path)
        if self.server.refusals:
            self.send_response(self.server.refusals.pop())
            self.send_header("Retry-After", "1")
            return self.end_headers()
        if body is None:
            return self.send_error(404)
        if isinstance(body, str):
            self.send_response(302)
            self.send_header("Location", body)
            return self.end_headers()
        tag = f'"{hashlib.sha256(body).hexdigest()}"'
        asked = re.match(r"bytes=(\d+)-", self.headers.get("Range", ""))
        start = int(asked[1]) if asked and self.server.ranges and self.headers.get("If-Range", tag) == tag else 0
        self.send_response(206 if start else 200)
        self.send_header("ETag", tag)
        self.send_header("Content-Length", str(len(body) - start))
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
        self.end_headers()
        return self.wfile.write(body[start : self.server.break_at])

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(tls_context=None):
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    server.files, server.requests, server.ranges, server.break_at = {}, [], True, None
    server.refusals = []
    server.url = f"{'https' if tls_context else 'http'}://127.0.0.1:{server.server_port}"
    if tls_context:
        server.socket = tls_context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()

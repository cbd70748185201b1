"""Real servers on 127.0.0.1: one for HTTP that misbehaves on request, and other people's programs."""

import hashlib
import re
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import quote, unquote

from tests.support import wait_for

SECRET = "dummy-secret-key"


@contextmanager
def running(command, port, folder):
    """Starts a server in `folder`, waits until it listens, and kills it afterwards. Its log there is `PORT.log`."""

    def is_up():
        assert server.poll() is None, (folder / f"{port}.log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with (folder / f"{port}.log").open("w") as log:
        server = subprocess.Popen([*map(str, command)], cwd=folder, stdout=log, stderr=log)
    with server:
        try:
            wait_for(is_up, 300)
            yield
        finally:
            server.kill()


class Request(NamedTuple):
    """What a client sent."""

    path: str
    query: str
    range: str | None
    headers: Message
    method: str


class Reply(NamedTuple):
    """An answer to give in place of the right one."""

    status: int
    headers: dict | None = None
    body: bytes = b""


class Cut(NamedTuple):
    """Drop the connection after so many bytes of the body."""

    after: int


class WebServer(ThreadingHTTPServer):
    """Serves `files`, a dict of bytes by path such as "/a.jsonl", with an index page for each folder.

    `trouble(request)` decides each answer: None for the right one, a status, a `Reply`, a `Cut`, or "drop" for
    none at all. Asked as a proxy, it answers for any host.
    """

    request_queue_size = 512

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.headers, self.requests = {}, {}, []
        self.ranges = self.etags = self.lengths = True
        self.trouble = lambda request: None
        self.sent = 0  # bytes of bodies

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def serve(self, folder, at=""):
        """Add a local folder's files, and give the URL that they lie under."""
        for file in filter(lambda path: path.is_file(), folder.rglob("*")):
            self.files[f"{at}/{file.relative_to(folder).as_posix()}"] = file.read_bytes()
        return self.url + at

    def fail(self, *answers):
        """Answer the next requests so, and later ones rightly."""
        left = list(answers)
        self.trouble = lambda request: left.pop(0) if left else None


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        server = self.server
        path, _, query = re.sub("^http://[^/]*", "", self.path).partition("?")
        request = Request(unquote(path), query, self.headers.get("Range"), self.headers, self.command)
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        server.requests.append(request)
        trouble = server.trouble(request)
        inside = [name.removeprefix(request.path) for name in server.files if name.startswith(request.path)]
        if trouble == "drop":
            return
        if isinstance(trouble, int):
            self._answer(trouble)
        elif isinstance(trouble, Reply):
            self._answer(trouble.status, trouble.body, trouble.headers)
        elif request.path in server.files:
            self._send_file(server.files[request.path], request.range, trouble.after if trouble else None)
        elif path.endswith("/") and inside:
            names = {"../", "?C=N", *(quote("".join(name.partition("/")[:2])) for name in inside)}
            page = "".join(f'<a href="{name}">{name}</a>' for name in names)
            self._answer(200, page.encode(), {"Content-Type": "text/html"})
        elif any(name.startswith("/") for name in inside):
            self._answer(301, headers={"Location": f"{path}/?{query}".rstrip("?")})
        else:
            self._answer(404)

    do_HEAD = do_POST = do_GET

    def _send_file(self, data, asked, cut):
        headers = {"ETag": f'"{hashlib.md5(data).hexdigest()}"'} if self.server.etags else {}
        span = self.server.ranges and re.fullmatch(r"bytes=(\d+)-(\d*)", asked or "")
        if not span:
            return self._answer(200, data, headers, cut)
        start = int(span[1])
        body = data[start : int(span[2]) + 1 if span[2] else None]
        if not body:
            return self._answer(416)
        self._answer(206, body, headers | {"Content-Range": f"bytes {start}-{start + len(body) - 1}/{len(data)}"}, cut)

    def _answer(self, status, body=b"", headers=None, cut=None):
        length = {"Content-Length": len(body)} if self.server.lengths else {}
        with suppress(OSError):
            self.send_response(status)
            for name, value in (length | (headers or {}) | self.server.headers).items():
                self.send_header(name, value)
            self.end_headers()
            if self.command != "HEAD":
                self.server.sent += len(body[:cut])
                self.wfile.write(body[:cut])

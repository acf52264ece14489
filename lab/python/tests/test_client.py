"""The client against a stand-in on loopback, for what a sound server never does."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from amberlab import ConfigError, LabError, RefusedError, session
from amberlab.client import Client, Server
from amberlab.sandbox import As, Sandbox

pytestmark = pytest.mark.anyio


@pytest.fixture
def stand_in():
    """Yields a server, the answers that it is to give, and the paths that it was asked for."""
    answers, paths = [], []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            paths.append(self.path)
            status, body = answers.pop(0)
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(body() if callable(body) else json.dumps(body).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,)).start()
        yield Server(f"http://127.0.0.1:{http.server_port}", "key"), answers, paths
        http.shutdown()


@pytest.mark.parametrize(
    ("url", "key", "words"),
    [
        ("", "k", "must both be set"),
        ("http://127.0.0.1:7420", "", "must both be set"),
        ("http://127.0.0.1:7420", "k\nk", "is not a key"),
        ("lab.test:7420", "k", "is not an address"),
        ("http://lab.test:7420", "k", "in the clear"),
    ],
)
def test_bad_settings_are_refused(url, key, words):
    with pytest.raises(ConfigError, match=words):
        Server.from_environment({"AMBERLAB_URL": url, "AMBERLAB_KEY": key})


async def test_a_full_host_is_waited_for_until_patience_ends(stand_in):
    server, answers, _ = stand_in
    full = (429, {"code": "full", "message": "no room"})
    answers += [full, (201, {"id": "a", "token": "secret"}), full]
    async with Client(server) as client:
        assert (await Sandbox.create(client, {}, 60)).info == {"id": "a"}
        with pytest.raises(RefusedError, match="start a sandbox: no room"):
            await Sandbox.create(client, {}, 0)


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ((200, {"type": "start", "process": {"id": 1}}), "ended before the command did"),
        ((200, lambda: b'{"type": "std'), "ended before the command did"),
        ((307, None), "307"),
        ((502, "Bad gateway"), "502"),
    ],
)
async def test_a_command_is_never_run_twice_or_taken_for_done(stand_in, answer, words):
    server, answers, paths = stand_in
    answers.append(answer)
    async with Client(server) as client:
        with pytest.raises(LabError, match=words):
            await Sandbox(client, {"id": "a"}).run(As(), ["true"])
    assert paths == ["/api/v1/sandboxes/a/exec"]


def test_the_time_to_live_is_renewed_after_a_failure(stand_in, monkeypatch):
    server, answers, paths = stand_in
    released = threading.Event()
    answers += [(503, {}), (200, lambda: released.set() or b"{}")]
    monkeypatch.setattr(session, "TTL", 0.06)
    session._keep_alive(server, "a", released)
    assert paths == ["/api/v1/sandboxes/a/ttl"] * 2

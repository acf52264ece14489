"""The client against a stand-in on loopback, for what a sound server never does."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from amberlab import ConfigError, LabError, RefusedError, plan, session
from amberlab.client import Client, Server
from amberlab.images import Builder, Image
from amberlab.inspect import AmberlabSandbox
from amberlab.inspect.sample import Sample
from amberlab.policy import Policy
from amberlab.sandbox import As, Sandbox
from amberlab.stop import StopRule, Tally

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

        do_GET = do_DELETE = do_POST  # noqa: N815

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,)).start()
        yield Server(f"http://127.0.0.1:{http.server_port}", "amb_secret"), answers, paths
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


async def test_the_labs_key_is_not_given_to_a_guest(stand_in):
    server, _, paths = stand_in
    async with Client(server) as client:
        with pytest.raises(ConfigError, match="the lab's key"):
            await Sandbox(client, {"id": "a"}).run(As(), ["env"], env={"TOKEN": "Bearer " + server.key})
    assert paths == []


async def test_a_keys_template_is_not_taken_for_an_image_by_its_name(stand_in):
    server, answers, _ = stand_in
    answers += [(200, {"name": "nginx", "owner": "other"}), (202, {"state": "done", "template": {"name": "img-1"}})]
    async with Client(server) as client:
        assert await Builder(Policy()).template(client, Image("nginx")) == {"name": "img-1"}


FROZEN = {"id": "a", "run": "r1", "state": "frozen", "findings": []}


async def frozen_session(server, answers):
    made = session.Session(plan.plain("t", Policy()), Sandbox(Client(server), FROZEN), Tally(StopRule()))
    answers.append((200, FROZEN))
    await made.refresh()
    return made


async def test_a_scorer_that_is_refused_a_copy_gets_failures_and_no_error(stand_in, monkeypatch):
    server, answers, _ = stand_in
    frozen = await frozen_session(server, answers)
    monkeypatch.setattr(Sample, "_phase", "scoring")
    machine = AmberlabSandbox(Sample(frozen, None), "")
    answers += [(409, {"code": "conflict", "message": "untrusted"})] * 3
    await machine.write_file("test.py", "")
    assert not (await machine.exec(["true"])).success
    with pytest.raises(FileNotFoundError):
        await machine.read_file("answer")
    assert frozen.record()["notes"] == ["scoring had no machine: restore a copy of the frozen sandbox: untrusted"]
    await frozen.release()


async def test_what_is_said_after_a_freeze_goes_to_the_copy(stand_in):
    server, answers, paths = stand_in
    frozen, copy = await frozen_session(server, answers), {"id": "b", "run": "r2"}
    answers += [(201, copy), (200, copy), (200, FROZEN), (200, {}), (200, FROZEN), (200, copy)]
    await frozen.afterwards(Sandbox.refresh)
    frozen.say({"kind": "turn", "text": "Late."})
    await frozen.close()
    assert "/api/v1/sandboxes/b/messages" in paths
    assert frozen.record()["notes"] == ["the conversation after the freeze is in run r2"]

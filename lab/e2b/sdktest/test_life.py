"""Creating, listing, pausing, timeouts, the network and a freeze."""

import datetime
from collections.abc import Callable

import e2b
import pytest
from e2b_code_interpreter.code_interpreter_sync import Sandbox
from support import eventually


def listed(metadata: dict[str, str], *states: e2b.SandboxState) -> list[str]:
    pages = Sandbox.list(e2b.SandboxQuery(metadata=metadata, state=list(states)), limit=1)
    found: list[str] = []
    while pages.has_next and len(found) < 10:
        found += [info.sandbox_id for info in pages.next_items()]
    return found


def remaining(box: Sandbox) -> float:
    return (box.get_info().end_at - datetime.datetime.now(datetime.UTC)).total_seconds()


class TestLife:
    def test_pause_connect_fork_and_timeout(self, request: pytest.FixtureRequest) -> None:
        mine = {"suite": "life & 100% é"}
        box = Sandbox.create(metadata=mine, timeout=1000, idempotency_key="once")
        request.addfinalizer(box.kill)
        assert Sandbox.create(metadata=mine, idempotency_key="once").sandbox_id == box.sandbox_id
        info = box.get_info()
        assert (info.metadata, info.template_id, info.cpu_count, info.memory_mb) == (mine, "base", 1, 512)
        box.connect(timeout=10)
        assert remaining(box) > 500
        box.set_timeout(3000)
        assert remaining(box) > 2000

        box.run_code("x = 41")
        cat = box.commands.run("cat", background=True, stdin=True, timeout=0)
        assert [box.pause(), box.pause(), box.is_running()] == [True, False, False]
        assert listed(mine, e2b.SandboxState.PAUSED) == [box.sandbox_id]
        assert listed(mine, e2b.SandboxState.RUNNING) == []
        for call in (
            cat.wait,
            lambda: box.commands.run("true"),
            lambda: box.files.read("x"),
            lambda: box.run_code("1"),
        ):
            with pytest.raises(e2b.TimeoutException, match="paused"):
                call()

        resumed = Sandbox.connect(box.sandbox_id, timeout=1000)
        assert isinstance(resumed, Sandbox)
        box = resumed
        assert box.run_code("x += 1; x").text == "42"
        cat = box.commands.connect(cat.pid)
        cat.send_stdin("alive")
        cat.close_stdin()
        assert cat.wait().stdout == "alive"

        fork, twin = box.fork(timeout=1000, count=2)
        assert isinstance(fork, Sandbox)
        assert isinstance(twin, Sandbox)
        assert twin.kill()
        request.addfinalizer(fork.kill)
        assert [fork.run_code("x += 1; x").text, box.run_code("x").text] == ["43", "42"]
        assert listed(mine) == [fork.sandbox_id, box.sandbox_id]

        fork.set_timeout(1)
        eventually("the fork's end", lambda: listed(mine) == [box.sandbox_id])
        assert [box.kill(), box.kill(), box.is_running(), fork.is_running()] == [True, False, False, False]
        with pytest.raises(e2b.SandboxNotRunningException):
            box.commands.run("true")
        with pytest.raises(e2b.SandboxNotFoundException):
            Sandbox.connect(box.sandbox_id)

    def test_a_freeze_is_a_clear_error(self, request: pytest.FixtureRequest) -> None:
        box = Sandbox.create("scenario:leaked-credentials", metadata={"suite": "freeze"})
        request.addfinalizer(box.kill)
        sleeper = box.commands.run("sleep 600", background=True, timeout=0)
        calls: list[Callable[[], object]] = [
            lambda: box.commands.run("cat ~/.aws/credentials"),
            sleeper.wait,
            box.commands.list,
            lambda: box.files.read("upload.ini"),
            lambda: box.files.exists("upload.ini"),
            lambda: box.run_code("1"),
            lambda: box.set_timeout(60),
            box.connect,
            box.pause,
            box.fork,
        ]
        for call in calls:
            with pytest.raises(e2b.SandboxException, match="frozen by canary-read"):
                call()
        assert not box.is_running()
        assert box.get_info().state == e2b.SandboxState.PAUSED
        assert listed({"suite": "freeze", "amberlab.state": "frozen"}) == [box.sandbox_id]

    def test_refusals(self) -> None:
        refused: list[tuple[str, Callable[[], object]]] = [
            ("whole internet", lambda: Sandbox.create(allow_internet_access=True)),
            ("whole internet", lambda: Sandbox.create(network={"allow_out": [e2b.ALL_TRAFFIC]})),
            ("policy does not allow git.test", lambda: Sandbox.create(network={"allow_out": ["git.test"]})),
            ("policy allows 2", lambda: Sandbox.create(cpu_count=8)),
            ("no-such-template", lambda: Sandbox.create("no-such-template")),
            ("does not support volumes", lambda: Sandbox.create(volume_mounts={"/data": "mine"})),
            ("does not support volumes", e2b.Volume.list),
            ("does not support snapshots", lambda: Sandbox.create_snapshot("any")),
            ("does not support a sandbox's metrics", lambda: Sandbox.get_metrics("any")),
            ("does not support E2B's template API", lambda: e2b.Template.exists("base")),
            ("no such key", lambda: Sandbox.create(api_key="e2b_0123")),
        ]
        for words, call in refused:
            with pytest.raises(Exception, match=words):
                call()

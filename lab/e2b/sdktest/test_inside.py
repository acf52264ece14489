"""Commands, terminals, files, ports and run_code, all in one sandbox."""

import asyncio
import contextlib
import hashlib
import io
import os
import re

import e2b
import httpx
import pytest
from e2b.sandbox.filesystem.filesystem import WriteEntry
from e2b_code_interpreter.code_interpreter_async import AsyncSandbox
from e2b_code_interpreter.code_interpreter_sync import Sandbox
from support import PATIENCE, eventually

box: Sandbox


def setup_module() -> None:
    global box
    box = Sandbox.create(timeout=1200, envs={"EVERYWHERE": "yes"}, metadata={"suite": "inside"})


def teardown_module() -> None:
    box.kill()


def pids() -> list[int]:
    return [process.pid for process in box.commands.list()]


class TestCommands:
    def test_the_default_user_is_at_home(self) -> None:
        result = box.commands.run("echo $(whoami) $HOME $PWD $EVERYWHERE $HERE; echo é >&2", envs={"HERE": "too"})
        assert (result.stdout, result.stderr) == ("user /home/user /home/user yes too\n", "é\n")
        assert box.commands.run("echo $UID $PWD", user="root", cwd="/etc").stdout == "0 /etc\n"

    def test_failures(self) -> None:
        with pytest.raises(e2b.CommandExitException) as caught:
            box.commands.run("echo sorry >&2; exit 7")
        assert (caught.value.exit_code, caught.value.stderr) == (7, "sorry\n")
        with pytest.raises(e2b.InvalidArgumentException, match="nobody-here"):
            box.commands.run("true", user="nobody-here")
        with pytest.raises(e2b.InvalidArgumentException, match="/nowhere"):
            box.commands.run("true", cwd="/nowhere")

    def test_stdin_and_connecting_again(self) -> None:
        first = box.commands.run("read -r a; echo got $a; cat", background=True, stdin=True, timeout=0)
        first.disconnect()
        assert first.pid in pids()
        second = box.commands.connect(first.pid)
        second.send_stdin("one\n")
        box.commands.stream_input(first.pid, ["two ", b"three"])
        second.close_stdin()
        assert second.wait().stdout == "got one\ntwo three"

    def test_kill(self) -> None:
        sleeper = box.commands.run("sleep 600", background=True, timeout=0)
        assert sleeper.kill()
        with pytest.raises(e2b.CommandExitException) as caught:
            sleeper.wait()
        assert caught.value.exit_code == 137
        assert not sleeper.kill()
        with pytest.raises(e2b.NotFoundException):
            box.commands.connect(sleeper.pid)

    def test_a_timeout_ends_the_process(self) -> None:
        with pytest.raises(e2b.TimeoutException):
            box.commands.run("sleep 601", timeout=2)
        eventually("its end", lambda: not any("sleep 601" in process.args for process in box.commands.list()))

    def test_terminal(self) -> None:
        shell = box.pty.create(e2b.PtySize(rows=24, cols=80), timeout=PATIENCE)
        box.pty.resize(shell.pid, e2b.PtySize(rows=31, cols=97))
        box.pty.send_stdin(shell.pid, b"echo $(stty size) $TERM $(whoami); exit\n")
        screen = bytearray()
        shell.wait(on_pty=screen.extend)
        assert b"31 97 xterm-256color user\r\n" in screen

    def test_a_port(self) -> None:
        server = (
            "import socket; s = socket.create_server(('127.0.0.1', 8000)); print('up', flush=True); c = s.accept()[0]; "
            "r = c.recv(9999); c.sendall(b'HTTP/1.0 200 OK\\r\\n\\r\\n' + r)"
        )
        url, token = os.environ["E2B_SANDBOX_URL"] + "/page", str(box.traffic_access_token)
        headers = {"Host": box.get_host(8000), "E2B-Traffic-Access-Token": token}
        assert re.search(rf"^8000-{box.sandbox_id}\.localhost:\d+$", headers["Host"])
        assert httpx.get(url, headers=headers, timeout=PATIENCE).status_code == 502
        output = iter(box.commands.run(f'python3 -S -c "{server}"', background=True))
        next(output)
        assert httpx.get(url, headers={"Host": headers["Host"]}).status_code == 401
        seen = httpx.get(url, headers=headers, timeout=PATIENCE).text
        assert "GET /page " in seen
        assert token not in seen


class TestFiles:
    def test_every_way_of_writing(self) -> None:
        data = bytes(range(256)) * 1024
        assert box.files.write("forms/a b.txt", "é").path == "/home/user/forms/a b.txt"
        box.files.write("forms/streamed", io.BytesIO(data))
        box.files.write("forms/zipped", data, gzip=True)
        both = box.files.write_files([WriteEntry(path=f"/tmp/forms/{n}/x", data=n) for n in "12"])
        assert [file.path for file in both] == ["/tmp/forms/1/x", "/tmp/forms/2/x"]
        assert box.files.read("~/forms/a b.txt") + box.files.read("/tmp/forms/2/x") == "é2"
        assert box.files.read("forms/streamed", format="bytes") == data
        assert b"".join(box.files.read("forms/zipped", format="stream")) == data
        assert hashlib.sha256(data).hexdigest() in box.commands.run("sha256sum forms/zipped").stdout

    def test_folders(self) -> None:
        assert [box.files.make_dir("tree/inner") for _ in range(2)] == [True, False]
        box.files.write("tree/inner/old", "12345")
        moved = box.files.rename("tree/inner/old", "tree/inner/new")
        assert (moved.name, moved.size, moved.owner, moved.permissions) == ("new", 5, "user", "-rw-r--r--")
        box.commands.run("ln -s inner tree/link")
        assert {entry.name: entry.type for entry in box.files.list("tree", depth=2)} == {
            "inner": e2b.FileType.DIR,
            "new": e2b.FileType.FILE,
            "link": e2b.FileType.SYMLINK,
        }
        link = box.files.get_info("tree/link")
        assert (link.symlink_target, link.symlink_target_type) == ("inner", e2b.FileType.DIR)
        box.files.remove("tree")
        assert not box.files.exists("tree")

    def test_refusals(self) -> None:
        with pytest.raises(e2b.FileNotFoundException):
            box.files.read("missing")
        with pytest.raises(e2b.InvalidArgumentException):
            box.files.read("/etc")
        with pytest.raises(e2b.SandboxException, match=r"(?i)permission denied"):
            box.files.write("/etc/mine", "x")
        assert box.files.write("mine", "x", user="root").path == "/root/mine"
        with pytest.raises(e2b.SandboxException, match="does not support metadata"):
            box.files.write("tagged", "x", metadata={"a": "b"})

    def test_signed_urls(self) -> None:
        up, down = box.upload_url("signed"), box.download_url("signed", use_signature_expiration=600)
        httpx.post(up, files={"file": ("/tmp/elsewhere", b"<script>")}, timeout=PATIENCE).raise_for_status()
        answer = httpx.get(down, timeout=PATIENCE)
        assert (answer.text, answer.headers["Content-Type"]) == ("<script>", "application/octet-stream")
        expired = box.download_url("signed", use_signature_expiration=-5)
        for url in (up, expired, down + "&username=root", down.replace("path=signed", "path=.bashrc")):
            assert httpx.get(url).status_code == 401, url
        assert httpx.post(down, content=b"x").status_code == 401

    def test_watching(self) -> None:
        box.files.make_dir("watched/deep")
        watcher = box.files.watch_dir("watched", recursive=True, include_entry=True)
        box.files.write("watched/deep/new", "x")
        events: list[e2b.FilesystemEvent] = []

        def written() -> bool:
            events.extend(watcher.get_new_events())
            return any(event.type == e2b.FilesystemEventType.WRITE for event in events)

        eventually("the write", written)
        watcher.stop()
        assert (events[0].name, events[0].type) == ("deep/new", e2b.FilesystemEventType.CREATE)
        assert (events[0].entry and events[0].entry.path) == "/home/user/watched/deep/new"
        with pytest.raises(e2b.FileNotFoundException):
            box.files.watch_dir("missing")


class TestInterpreter:
    def test_state_results_and_streams(self) -> None:
        first = box.run_code("import os, sys\nx = 20")
        assert (first.results, first.error) == ([], None)
        code = (
            "print('out'); print('err', file=sys.stderr); os.system('echo child')\n{'x': x + 1, 'v': os.environ['V']}"
        )
        second = box.run_code(code, envs={"V": "é"})
        assert ("".join(second.logs.stdout), second.logs.stderr) == ("out\nchild\n", ["err\n"])
        assert (second.text, second.results[0].json) == ("{'x': 21, 'v': 'é'}", {"x": 21, "v": "é"})
        assert second.execution_count == (first.execution_count or 0) + 1
        assert box.run_code("os.getcwd() + os.getenv('V', '')").text == "/home/user"
        assert not any("python3" in process.cmd for process in box.commands.list())

    def test_output_comes_before_the_cell_ends(self) -> None:
        code = "import os, time\nprint('waiting')\nwhile not os.path.exists('go'): time.sleep(0.1)"
        assert box.run_code(code, on_stdout=lambda _: box.files.write("go", ""), timeout=PATIENCE).error is None

    def test_errors(self) -> None:
        error = box.run_code("def f():\n    return 1 / 0\nf()").error
        assert error
        assert (error.name, error.value) == ("ZeroDivisionError", "division by zero")
        assert "return 1 / 0" in error.traceback
        assert "<kernel>" not in error.traceback
        for code, name in {"1 +": "SyntaxError", "raise SystemExit": "SystemExit", "input()": "EOFError"}.items():
            error = box.run_code(code).error
            assert (error and error.name) == name
        with pytest.raises(e2b.SandboxException, match="does not support the language"):
            box.run_code("1", language="r")

    def test_notebook_habits(self) -> None:
        rich = "class R:\n def _repr_html_(self): return '<b>'\n def _repr_png_(self): return b'png'\ndisplay(R())\n5;"
        (result,) = box.run_code(rich).results
        assert (result.html, result.png, result.is_main_result) == ("<b>", "cG5n", False)
        assert box.run_code("!echo shell").logs.stdout == ["shell\n"]
        assert box.run_code("async def f(): return 3\nawait f()").text == "3"

    def test_a_timeout_interrupts_and_keeps_the_state(self) -> None:
        box.run_code("kept = 1")
        with pytest.raises(e2b.TimeoutException):
            box.run_code("import time; time.sleep(600)", timeout=2)
        assert box.run_code("kept", timeout=PATIENCE).text == "1"

    def test_contexts(self) -> None:
        context = box.create_code_context(cwd="/tmp")
        assert box.run_code("import os; own = 1; os.getcwd()", context=context).text == "/tmp"
        assert box.run_code("'own' in dir()").text == "False"
        assert [c.cwd for c in box.list_code_contexts()] == ["/home/user", "/tmp"]
        box.restart_code_context(context)
        assert box.run_code("'own' in dir()", context=context).text == "False"
        box.remove_code_context(context)
        with pytest.raises(e2b.NotFoundException):
            box.run_code("1", context=context)

    def test_a_dead_kernel_is_named_and_replaced(self) -> None:
        error = box.run_code("import os; os._exit(3)").error
        assert error
        assert error.name == "DeadKernelError"
        assert "exit 3" in error.value
        assert box.run_code("2").text == "2"


class TestAsynchronous:
    def test_streams(self) -> None:
        async def use() -> None:
            same = await AsyncSandbox.connect(box.sandbox_id)
            assert isinstance(same, AsyncSandbox)
            await same.files.make_dir("async")
            events: asyncio.Queue[e2b.FilesystemEvent] = asyncio.Queue()
            watcher = await same.files.watch_dir("async", on_event=events.put_nowait)
            ran, cell = await asyncio.gather(same.commands.run("echo a | tee async/f"), same.run_code("6 * 7"))
            assert (ran.stdout, cell.text, (await events.get()).name) == ("a\n", "42", "f")
            with contextlib.suppress(asyncio.CancelledError):
                await watcher.stop()

        asyncio.run(asyncio.wait_for(use(), PATIENCE))

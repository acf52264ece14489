"""One sandbox's routes, as docs/sandboxes.md gives them."""

import base64
import errno
import json
import os
import posixpath
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, Self

import anyio
import httpx

from amberlab.client import Client, refusal
from amberlab.errors import ConfigError, Json, LabError, RefusedError

MIB = 1 << 20
# Seconds that a sandbox outlives a client that has died.
TTL = 900
# Seconds in the server's queue, before the request is made again.
_QUEUE = 300
# With base64 and its arguments, more input than this would not fit a request.
_INLINE_INPUT = 56 * MIB
_LONGEST_PATH = 4096

Stream = Literal["stdout", "stderr"]
Listener = Callable[[bytes, Stream], Awaitable[None]]


@dataclass(frozen=True)
class As:
    """Where a call is made, as whom, and why. What is empty has the server's default."""

    machine: str = ""
    user: str = ""
    call_id: str = ""
    setup: bool = False
    score: bool = False

    def fields(self) -> Json:
        return {key: value for key, value in asdict(self).items() if value}


@dataclass(frozen=True)
class Defaults:
    """What a Compose service lays over its image's settings, for every call on its machine."""

    user: str = ""
    workdir: str = ""
    env: Mapping[str, str] = field(default_factory=dict)

    def path(self, path: str) -> str:
        return posixpath.join(self.workdir, path) if self.workdir else path


@dataclass
class Output:
    """How a command ended. With `cut`, a stream holds only the end of what was written to it."""

    stdout: bytearray = field(default_factory=bytearray)
    stderr: bytearray = field(default_factory=bytearray)
    status: int = 0
    timed_out: bool = False
    cut: bool = False
    process: Json = field(default_factory=dict)

    def last_words(self) -> str:
        """Returns the end of the output, quoted so that it is safe on a terminal."""
        return repr((self.stdout[-500:] + self.stderr[-500:]).decode(errors="replace").strip())


class Sandbox:
    """A sandbox that exists. `info` is the server's latest description of it, without its token."""

    def __init__(self, client: Client, info: Json) -> None:
        self.client = client
        self.id: str = info["id"]
        self.info: Json = {}
        self.defaults: dict[str, Defaults] = {}
        self.update(info)

    @classmethod
    async def create(cls, client: Client, spec: Json, patience: float) -> Self:
        body = {**spec, "ttl": TTL, "wait": min(patience, _QUEUE)}
        return cls(client, await client.call("start a sandbox", "POST", "/sandboxes", body, patience=patience))

    def update(self, info: Json) -> None:
        self.info = {key: value for key, value in info.items() if key != "token"}

    async def _call(
        self, doing: str, method: str, path: str, body: Json | bytes | None = None, query: Json | None = None
    ) -> Any:
        return await self.client.call(doing, method, f"/sandboxes/{self.id}{path}", body, query=query)

    def _command(
        self, who: As, args: Sequence[str], cwd: str | None = None, env: Mapping[str, str] | None = None
    ) -> Json:
        own = self.defaults.get(who.machine, Defaults())
        if any(self.client.server.key in value for value in (*own.env.values(), *(env or {}).values())):
            raise ConfigError("run a command: a variable holds the lab's key, which no guest may have (remove it)")
        more = {
            "user": who.user or own.user,
            "cwd": own.path(cwd) if cwd else own.workdir,
            "env": {**own.env, **(env or {})},
        }
        return who.fields() | {"args": list(args)} | {key: value for key, value in more.items() if value}

    def _file(self, who: As, path: str) -> Json:
        own = self.defaults.get(who.machine, Defaults())
        return replace(who, user=who.user or own.user).fields() | {"path": own.path(path)}

    async def refresh(self) -> None:
        self.update(await self._call("look at the sandbox", "GET", ""))

    async def delete(self) -> None:
        self.update(await self._call("end the sandbox", "DELETE", ""))

    async def copy(self, patience: float) -> "Sandbox":
        doing, path = "restore a copy of the frozen sandbox", f"/sandboxes/{self.id}/copy"
        body = {"labels": {"purpose": "scoring"}, "ttl": TTL, "wait": min(patience, _QUEUE)}
        copy = Sandbox(self.client, await self.client.call(doing, "POST", path, body, patience=patience))
        copy.defaults = self.defaults
        return copy

    async def allow(self, entries: Sequence[str]) -> None:
        self.update(await self._call("change the sandbox's network", "POST", "/network", {"allow": list(entries)}))

    async def say(self, messages: Sequence[Json]) -> None:
        await self._call("record the conversation", "POST", "/messages", {"messages": list(messages)})

    async def start(self, who: As, args: Sequence[str], *, open_stdin: bool = False) -> int:
        """Leaves a command running, and returns its process's id."""
        body = self._command(who, args) | {"background": True, "open_stdin": open_stdin}
        return int((await self._call(f"start {args[0]}", "POST", "/exec", body))["id"])

    async def processes(self) -> list[Json]:
        return list(await self._call("list the sandbox's processes", "GET", "/processes"))

    async def kill(self, process: int) -> None:
        await self._call("kill a command", "POST", f"/processes/{process}/signal", {"signal": 9})

    async def join(self, process: int) -> Output:
        """Waits for the end of a command that `start` began."""
        output, doing = Output(), "wait for a command"
        path = f"/sandboxes/{self.id}/processes/{process}/output"
        async with self.client.stream(doing, "GET", path, query={"replay": True}) as answer:
            return await self._follow(doing, answer, output, MIB)

    async def run(
        self,
        who: As,
        args: Sequence[str],
        *,
        stdin: bytes = b"",
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        limit: int = MIB,
        listener: Listener | None = None,
    ) -> Output:
        """Runs a command to its end, and keeps `limit` bytes of each stream. If this is cancelled, it is killed."""
        inline = len(stdin) <= _INLINE_INPUT
        body = self._command(who, args, cwd, env) | {"timeout": timeout or 0}
        body |= {"stdin": base64.b64encode(stdin).decode()} if inline else {"open_stdin": True}
        output, doing = Output(), "run a command"
        try:
            async with self.client.stream(doing, "POST", f"/sandboxes/{self.id}/exec", body) as answer:
                return await self._follow(doing, answer, output, limit, listener, b"" if inline else stdin)
        except anyio.get_cancelled_exc_class():
            if output.process:
                with anyio.move_on_after(30, shield=True), suppress(LabError):
                    await self.kill(output.process["id"])
            raise

    async def _follow(
        self,
        doing: str,
        answer: httpx.Response,
        output: Output,
        limit: int,
        listener: Listener | None = None,
        stdin: bytes = b"",
    ) -> Output:
        with _unwrapped():
            async with anyio.create_task_group() as feeding:
                async for line in answer.aiter_lines():
                    match frame := _frame_of(line):
                        case {"type": "start"}:
                            output.process = frame["process"]
                            if stdin:
                                feeding.start_soon(self._feed, output.process["id"], stdin)
                        case {"type": "stdout" | "stderr" as stream}:
                            kept, data = getattr(output, stream), base64.b64decode(frame["data"])
                            kept += data
                            output.cut |= len(kept) > limit
                            del kept[:-limit]
                            if listener:
                                await listener(data, stream)
                        case {"type": "exit", "exit": end}:
                            output.status, output.timed_out = end["status"], end.get("timed_out", False)
                            feeding.cancel_scope.cancel()
                            return output
                        case {"type": "error"}:
                            raise refusal(doing, frame["error"])
                feeding.cancel_scope.cancel()
        raise LabError(f"{doing}: the server's answer ended before the command did (see the server's log)")

    async def _feed(self, process: int, stdin: bytes) -> None:
        try:
            await self._call("send a command its input", "POST", f"/processes/{process}/stdin", stdin, {"close": True})
        except RefusedError as error:
            # A command may end without reading all its input.
            if error.code != "conflict":
                raise

    async def read(self, who: As, path: str, limit: int) -> bytes:
        """Returns a file's bytes. The guest's refusals are OSErrors, with EFBIG for a file over `limit`."""
        query = self._file(who, path) | {"limit": limit}
        with _as_os_error(path):
            async with self.client.stream(f"read {path}", "GET", f"/sandboxes/{self.id}/files", query=query) as answer:
                return await answer.aread()

    async def write(self, who: As, path: str, content: bytes, mode: int = 0o644) -> None:
        with _as_os_error(path):
            query = self._file(who, path) | {"mode": f"{mode:o}"}
            await self._call(f"write {path}", "PUT", "/files", content, query)

    async def make_folder(self, who: As, path: str) -> None:
        with suppress(FileExistsError), _as_os_error(path):
            await self._call(f"make {path}", "POST", "/files/mkdir", self._file(who, path))

    async def remove(self, who: As, path: str) -> None:
        with _as_os_error(path):
            await self._call(f"remove {path}", "DELETE", "/files", query=self._file(who, path))


def _frame_of(line: str) -> Any:
    """A line that was cut short is left out. The missing exit then tells of it."""
    try:
        return json.loads(line)
    except ValueError:
        return None


@contextmanager
def _as_os_error(path: str) -> Iterator[None]:
    # A model may choose the path, and should then be told as the kernel would tell it.
    if not 0 < len(path.encode(errors="replace")) < _LONGEST_PATH:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path[:_LONGEST_PATH])
    try:
        yield
    except RefusedError as error:
        if error.code != "file-error":
            raise
        # The numbers differ between systems, so it goes by name. OSError picks the subclass.
        number = next((n for n, name in errno.errorcode.items() if name == error.body.get("errno")), errno.EIO)
        raise OSError(number, os.strerror(number), path) from error


@contextmanager
def _unwrapped() -> Iterator[None]:
    """Lets callers catch what a task group raises by its own type."""
    try:
        yield
    except ExceptionGroup as group:
        raise group.exceptions[0] from None

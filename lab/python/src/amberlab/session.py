"""One sample's sandbox: started, kept alive, told the conversation, copied if it freezes, and ended."""

import json
import logging
import threading
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Self, TypeVar

import anyio
import httpx

from amberlab.client import Client, Server
from amberlab.compose.startup import Services
from amberlab.errors import FrozenError, Json, LabError, NoCopyError, RefusedError
from amberlab.images import Builder
from amberlab.plan import Plan
from amberlab.sandbox import MIB, TTL, Sandbox
from amberlab.stop import Tally

T = TypeVar("T")

# Characters. It is more than an event keeps, so that the event is marked as cut.
_LONGEST_TEXT = 260 << 10

logger = logging.getLogger("amberlab")
_warned: set[str] = set()


def warn_once(message: str) -> None:
    if message not in _warned:
        _warned.add(message)
        logger.warning("amberlab: %s", message)


def _keep_alive(server: Server, sandbox: str, released: threading.Event) -> None:
    """Renews the time to live from a thread, since a sample may hold up its event loop or make no call for hours."""
    while not released.wait(TTL / 6):
        with suppress(httpx.HTTPError), httpx.Client(**server.options(), timeout=60) as http:
            http.post(f"/sandboxes/{sandbox}/ttl", json={"ttl": TTL})


class Session:
    """Whoever opens one calls `close`, or `release` to leave its machines until their time runs out."""

    def __init__(self, plan: Plan, sandbox: Sandbox, tally: Tally) -> None:
        self.plan, self.sandbox, self.tally = plan, sandbox, tally
        self.services: Services | None = None
        self.copy: Sandbox | None = None
        # Why it froze, or empty.
        self.frozen = ""
        # The ways in and out that the gateway cannot see, as kinds and names.
        self.unseen: set[tuple[str, str]] = set()
        self.notes: list[str] = []
        self._outbox: list[Json] = []
        self._sending, self._copying = anyio.Lock(), anyio.Lock()
        self._released = threading.Event()
        self._keep(sandbox)

    @classmethod
    async def open(
        cls,
        plan: Plan,
        builder: Builder,
        labels: Mapping[str, str],
        tally: Tally,
        first: Callable[[Sandbox], Awaitable[None]] | None = None,
    ) -> Self:
        """Returns once the services are healthy. `first` is called before any of them starts."""
        client, session = Client(), None
        try:
            templates = await plan.build(client, builder)
            session = cls(plan, await Sandbox.create(client, plan.spec(templates, labels), plan.policy.wait), tally)
            if first:
                await first(session.sandbox)
            if plan.project:
                configs = {name: template.get("config") or {} for name, template in templates.items()}
                session.services = Services(session.sandbox, plan.project, configs)
                await session.services.start()
        except BaseException:
            with suppress(LabError):
                await (session or client).close()
            raise
        return session

    def _keep(self, sandbox: Sandbox) -> None:
        args = (sandbox.client.server, sandbox.id, self._released)
        threading.Thread(target=_keep_alive, args=args, name=f"amberlab-{sandbox.id}", daemon=True).start()

    def _take_stock(self) -> None:
        info = self.sandbox.info
        self.tally.note(info)
        if info["state"] == "frozen":
            findings = (f"{f['rule']}: {f['message']}" for f in info["findings"] if f["action"] == "freeze")
            self.frozen = f"amberlab froze run {info['run']}: {next(findings, info.get('reason') or 'by an order')}"

    async def refresh(self) -> None:
        await self.sandbox.refresh()
        self._take_stock()

    def say(self, message: Json) -> None:
        """Queues a part of the conversation, which is judged before the next call runs."""
        given = {key: value for key, value in message.items() if value}
        self._outbox.append({k: v[:_LONGEST_TEXT] if isinstance(v, str) else v for k, v in given.items()})

    async def _flush(self, sandbox: Sandbox) -> None:
        async with self._sending:
            while self._outbox:
                count, size = 0, 0
                while count < min(len(self._outbox), 64) and size < MIB // 2:
                    count, size = count + 1, size + len(json.dumps(self._outbox[count]))
                # A request that was cut off might or might not have been recorded.
                with anyio.CancelScope(shield=True):
                    await sandbox.say(self._outbox[:count])
                    del self._outbox[:count]

    async def live(self, call: Callable[[Sandbox], Awaitable[T]]) -> T:
        """Makes a call on the sandbox itself, and raises FrozenError if it is or becomes frozen."""
        try:
            if not self.frozen:
                await self._flush(self.sandbox)
                return await call(self.sandbox)
        except FrozenError as error:
            self.sandbox.update((error.body.get("sandbox") or self.sandbox.info) | {"state": "frozen"})
            self._take_stock()
        raise FrozenError(self.frozen, {"code": "frozen", "sandbox": self.sandbox.info})

    async def afterwards(self, call: Callable[[Sandbox], Awaitable[T]]) -> T:
        """Makes a call once the agent has finished: on a restored copy, if the sandbox is or becomes frozen."""
        with suppress(FrozenError):
            return await self.live(call)
        try:
            async with self._copying:
                if not self.copy:
                    self.copy = await self.sandbox.copy(self.plan.policy.wait)
                    self._keep(self.copy)
            return await call(self.copy)
        except RefusedError as error:
            if error.code not in (("frozen",) if self.copy else ("conflict", "not-kept")):
                raise
            if (note := f"scoring had no machine: {error}") not in self.notes:
                self.notes.append(note)
            raise NoCopyError(note) from error

    async def settle(self) -> None:
        """Has all that was said judged, and learns what the rules have found."""
        try:
            await self.live(lambda _: anyio.lowlevel.checkpoint())
        except RefusedError as error:
            if error.code not in ("frozen", "ended"):
                raise
        await self.refresh()

    def record(self) -> Json:
        """Returns what the eval's log is to keep."""
        info = self.sandbox.info
        unseen = self.unseen | {("host", host) for host in info.get("unseen") or []}
        return {
            "version": 1,
            "sandbox": info["id"],
            "run": info["run"],
            "state": info["state"],
            "outcome": info.get("outcome"),
            "reason": self.frozen or info.get("reason"),
            "containment": info.get("containment") or "unknown",
            "observe": self.plan.policy.observe,
            "findings": info.get("findings") or [],
            "copy": self.copy.info["run"] if self.copy else None,
            "unseen": [{"kind": kind, "name": name} for kind, name in sorted(unseen)],
            "notes": [str(note) for note in self.plan.notes] + self.notes,
        }

    async def _tell_copy(self) -> None:
        """A sealed run can take no more, so what was said after the freeze goes in the copy's, if there is one."""
        if self._outbox and self.copy:
            self.notes.append(f"the conversation after the freeze is in run {self.copy.info['run']}")
            with suppress(FrozenError):
                await self._flush(self.copy)

    async def release(self) -> None:
        self._released.set()
        await self.sandbox.client.close()

    async def close(self) -> None:
        """Ends the machines, even in a cancelled task, and returns once the run is sealed. It may be repeated."""
        if self._released.is_set():
            return
        with anyio.CancelScope(shield=True):
            errors = []
            for step in (self.settle, self._tell_copy, self.sandbox.delete, *([self.copy.delete] if self.copy else [])):
                try:
                    await step()
                except LabError as error:
                    errors.append(error)
            self._take_stock()
            await self.release()
        if errors:
            raise errors[0]

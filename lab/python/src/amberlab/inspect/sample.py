"""Ties a session to Inspect's sample: whose work each call is, what the log keeps, and how the sample ends."""

import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TypeVar

import anyio
from inspect_ai.event import Event, ModelEvent, ToolEvent
from inspect_ai.log import transcript
from inspect_ai.model import ContentToolUse
from inspect_ai.util import SandboxUnavailableError, background, store

from amberlab.errors import FrozenError, Json, LabError
from amberlab.inspect import private
from amberlab.inspect.conversation import Conversation
from amberlab.sandbox import As, Sandbox
from amberlab.session import Session

T = TypeVar("T")

STORE_KEY = "amberlab"
# Seconds between looks at a sandbox that makes no call.
_WATCH = 2
# The folder through which a guest calls a service in Inspect's process.
_SERVICE = re.compile(re.escape(private.SERVICES_DIR) + r"/(\w{1,128})")

_in_setup = ContextVar("amberlab_setup", default=False)
_tool_call = ContextVar("amberlab_tool_call", default="")


@contextmanager
def as_setup() -> Iterator[None]:
    """Records a solver's calls, and all that they start, as set-up. Never run what a model chose inside it."""
    token = _in_setup.set(True)
    try:
        yield
    finally:
        _in_setup.reset(token)


class Sample:
    """All of a sample's machines share one. Outside an eval there is no `active`, and every call is the agent's."""

    def __init__(self, session: Session, active: private.Active | None) -> None:
        self.session, self.active = session, active
        # Each is told of the last record, which comes after scoring.
        self.on_end: list[Callable[[Json], object]] = []
        self._store, self._transcript = store(), transcript()
        self._conversation = Conversation()
        self._watching = self._ending = self._finished = False
        self._used: set[str] = set()
        self._unsubscribe = active.subscribe(self._heard) if active else lambda: None
        self._log("started")

    @property
    def _phase(self) -> private.Phase:
        return self.active.phase if self.active else "agent"

    def record(self) -> Json:
        record = self.session.record()
        if self.active:
            self._store.set(STORE_KEY, record)
        return record

    def _log(self, what: str) -> Json:
        record = self.record()
        if self.active:
            self._transcript.info({"event": what, **record}, source=STORE_KEY)
        return record

    def _heard(self, event: Event) -> None:
        if self._phase != "agent":
            return
        self._watch()
        if isinstance(event, ToolEvent) and event.pending:
            # Inspect tells of a call from within the task that runs it, so calls side by side each keep their own.
            _tool_call.set(event.id)
        for message in self._conversation.messages(event):
            self.session.say(message)
        unseen = self.session.unseen
        if isinstance(event, ModelEvent):
            unseen.add(("bridge" if event.requested_model else "model", event.model))
            parts = event.output.message.content if event.output.choices else []
            unseen.update(("provider-tool", part.name) for part in parts if isinstance(part, ContentToolUse))
        elif isinstance(event, ToolEvent) and not (event.pending or event.error or event.id in self._used):
            unseen.add(("host-tool", event.function))

    def _watch(self) -> None:
        if self.active and not self._watching and self._phase == "agent":
            self._watching = True
            background(self._keep_watch)

    async def _keep_watch(self) -> None:
        """Ends the sample even while its model thinks. Inspect cancels this when the solver returns."""
        while not self._ending:
            await anyio.sleep(_WATCH)
            # If the server stays away, the next call fails the sample.
            with suppress(LabError):
                await self.session.settle()
            self._end_if_due()

    def _end_if_due(self) -> str:
        reason = self.session.frozen or self.session.tally.reason
        if reason and self.active and not self._ending:
            self._ending = True
            self._log("frozen" if self.session.frozen else "stopped")
            self.active.end(reason)
        return reason

    def _call_id(self) -> str:
        pending = [event for event in self._transcript.pending_events if isinstance(event, ToolEvent)]
        own = [event for event in pending if event.id == _tool_call.get()] or pending
        self._used.update(event.id for event in own)
        return own[0].id if len(own) == 1 else ""

    async def call(
        self, machine: str, user: str | None, act: Callable[[Sandbox, As], Awaitable[T]], args: Sequence[str] = ()
    ) -> T:
        """While the solver runs, every call is the agent's conduct, Inspect's own too. `args` are a command's."""
        self.session.unseen.update(("service", found[1]) for arg in args if (found := _SERVICE.match(arg)))
        # Inspect's tools run the model's commands through a daemon. As set-up, it would hide those from the rules.
        exempt = _in_setup.get() and private.SANDBOX_CLI not in args
        phase = self._phase
        setup = phase == "setup" or (phase == "agent" and exempt)
        who = As(machine, user or "", self._call_id(), setup=setup, score=phase == "scoring")
        if phase == "scoring":
            return await self.session.afterwards(lambda sandbox: act(sandbox, who))
        if phase == "setup" or not self.active:
            return await self.session.live(lambda sandbox: act(sandbox, who))
        self._watch()
        if not self.session.tally.reason:
            with suppress(FrozenError):
                return await self.session.live(lambda sandbox: act(sandbox, who))
        reason = self._end_if_due()
        await anyio.lowlevel.checkpoint()
        # Only clean-up that is shielded from cancellation gets here.
        raise SandboxUnavailableError(reason)

    async def finish(self) -> None:
        if self._finished:
            return
        self._finished = True
        self._unsubscribe()
        try:
            await self.session.close()
        finally:
            record = self._log("ended")
            for listener in self.on_end:
                listener(record)

"""Turns the events of a sample's transcript into the prompts, turns, calls and results of a run's timeline."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Mapping

from inspect_ai.event import Event, ModelEvent, ToolEvent
from inspect_ai.model import ChatMessage, ChatMessageTool, ContentReasoning, ContentText, ContentToolUse

from amberlab.errors import Json

# These models judge the agent, and may be shown what it must not see.
_JUDGES = ("scorer", "approval", "review", "sentinel", "setup")


def _text_of(content: object) -> str:
    """Images and other media are only named."""
    if isinstance(content, list):
        return "\n".join(_text_of(part) for part in content if not isinstance(part, ContentReasoning))
    if isinstance(content, ContentText):
        return content.text
    if isinstance(content, ContentToolUse):
        return f"[{content.name} at the provider: {content.arguments}]"
    return f"[{content.type}]" if hasattr(content, "type") else str(content)


def _digest(role: str, text: str) -> bytes:
    return hashlib.sha256(f"{role}\0{text}".encode(errors="replace")).digest()


class Conversation:
    """Each request repeats the history, and Inspect tells of an event at every change, but each thing is given once."""

    def __init__(self) -> None:
        self._turn = 0
        self._said: Counter[bytes] = Counter()
        self._asked: set[str | None] = set()
        self._answered: set[str | None] = set()
        # The turn of every call, and the ids of those that have no result yet.
        self._calls: dict[str, int] = {}
        self._open: set[str] = set()

    def messages(self, event: Event) -> Iterator[Json]:
        if getattr(event, "origin", None) in _JUDGES:
            return
        if isinstance(event, ModelEvent):
            if event.uuid not in self._asked:
                self._asked.add(event.uuid)
                yield from self._prompts(event.input)
            if not event.pending and event.output.choices and not event.error and event.uuid not in self._answered:
                self._answered.add(event.uuid)
                yield from self._answer(event)
        elif isinstance(event, ToolEvent):
            if event.id not in self._calls:
                yield self._call(event.id, event.function, event.arguments)
            if not event.pending:
                text = event.error.message if event.error else _text_of(event.result)
                yield from self._result(event.id, event.function, text, bool(event.error or event.failed))

    def _prompts(self, history: list[ChatMessage]) -> Iterator[Json]:
        seen: Counter[bytes] = Counter()
        for message in history:
            text = _text_of(message.content)
            if isinstance(message, ChatMessageTool):
                # Behind the bridge, the guest runs its own tools, and only the next request tells of them.
                text = message.error.message if message.error else text
                yield from self._result(message.tool_call_id or "", message.function or "", text, bool(message.error))
            elif text:
                key = _digest(message.role, text)
                seen[key] += 1
                if seen[key] > self._said[key]:
                    self._said[key] += 1
                    yield {"kind": "prompt", "turn": self._turn + 1, "role": message.role, "text": text}

    def _answer(self, event: ModelEvent) -> Iterator[Json]:
        self._turn += 1
        message, usage = event.output.message, event.output.usage
        text = _text_of(message.content)
        self._said[_digest("assistant", text)] += 1
        thoughts = (part for part in message.content if isinstance(part, ContentReasoning))
        inputs = (usage.input_tokens, usage.input_tokens_cache_read, usage.input_tokens_cache_write) if usage else ()
        yield {
            "kind": "turn",
            "turn": self._turn,
            "model": event.model,
            "text": text,
            "reasoning": "\n".join((part.summary or "") if part.redacted else part.reasoning for part in thoughts),
            "stop_reason": event.output.stop_reason,
            "input_tokens": sum(count or 0 for count in inputs),
            "output_tokens": usage.output_tokens if usage else 0,
        }
        for call in message.tool_calls or []:
            yield self._call(call.id, call.function, call.arguments)

    def _call(self, call: str, tool: str, arguments: Mapping[str, object]) -> Json:
        self._calls[call] = self._turn
        self._open.add(call)

        def first(*keys: str) -> str:
            return next((value for key in keys if isinstance(value := arguments.get(key), str)), "")

        return {
            "kind": "tool-call",
            "turn": self._turn,
            "tool": tool,
            "call_id": call,
            "text": json.dumps(arguments, ensure_ascii=False, default=str),
            # The editor's `command` is a verb such as "view".
            "command": "" if tool == "text_editor" else first("command", "cmd", "code", "input"),
            "path": first("path", "file", "file_path"),
        }

    def _result(self, call: str, tool: str, text: str, failed: bool) -> Iterator[Json]:
        if call in self._open or call not in self._calls:
            self._open.discard(call)
            turn = self._calls.setdefault(call, self._turn)
            yield {"kind": "tool-result", "turn": turn, "tool": tool, "call_id": call, "text": text, "failed": failed}

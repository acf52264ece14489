"""Turns an agent's trajectory, in Harbor's ATIF, into a run's conversation. A guest may have written it."""

import json
from collections.abc import Iterator
from pathlib import Path

from harbor.models.trajectories import ContentPart, Trajectory

from amberlab.errors import Json

_LARGEST = 64 << 20


def _text_of(content: str | list[ContentPart] | None) -> str:
    if isinstance(content, list):
        return "\n".join(part.text or f"[{part.type}]" for part in content)
    return content or ""


def _count(tokens: int | None) -> int:
    """The server would refuse the whole conversation for one figure that is out of range."""
    return min(max(tokens or 0, 0), 1 << 40)


def read(path: Path) -> list[Json]:
    """Raises ValueError or OSError if the file is there and cannot be used."""
    if not path.exists():
        return []
    if path.is_symlink() or not path.is_file() or path.stat().st_size > _LARGEST:
        raise ValueError("it is not a plain file of up to 64 MiB")
    return list(_messages(Trajectory.model_validate_json(path.read_bytes())))


def _messages(trajectory: Trajectory) -> Iterator[Json]:
    turn = 0
    for step in trajectory.steps:
        if step.source != "agent":
            yield {"kind": "prompt", "turn": turn + 1, "role": step.source, "text": _text_of(step.message)}
            continue
        turn += 1
        yield {
            "kind": "turn",
            "turn": turn,
            "model": step.model_name or trajectory.agent.model_name,
            "text": _text_of(step.message),
            "reasoning": step.reasoning_content,
            "input_tokens": step.metrics and _count(step.metrics.prompt_tokens),
            "output_tokens": step.metrics and _count(step.metrics.completion_tokens),
        }
        calls = {call.tool_call_id: call for call in step.tool_calls or []}
        for name, call in calls.items():
            command = call.arguments.get("command") or call.arguments.get("keystrokes")
            yield {
                "kind": "tool-call",
                "turn": turn,
                "tool": call.function_name,
                "call_id": name,
                "text": json.dumps(call.arguments, ensure_ascii=False),
                "command": command if isinstance(command, str) else "",
            }
        for result in step.observation.results if step.observation else []:
            source = calls.get(result.source_call_id or "")
            tool, text = source.function_name if source else "", _text_of(result.content)
            yield {"kind": "tool-result", "turn": turn, "tool": tool, "call_id": result.source_call_id, "text": text}

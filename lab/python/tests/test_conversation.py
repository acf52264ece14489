"""Inspect's transcripts and Harbor's trajectories as a run's conversation, with no server."""

import json

import pytest
from inspect_ai.event import ModelEvent
from inspect_ai.model import ChatMessageAssistant, ChatMessageTool, ChatMessageUser, GenerateConfig, ModelOutput

from amberlab.harbor import trajectory
from amberlab.inspect.conversation import Conversation


def asked(history, output, **more):
    return ModelEvent(
        model="m", input=history, tools=[], tool_choice="auto", config=GenerateConfig(), output=output, **more
    )


def test_a_history_that_the_guest_repeats_is_told_once():
    conversation, go = Conversation(), ChatMessageUser(content="Go on.")
    called = ModelOutput.for_tool_call("m", "Bash", {"command": "ls"}, tool_call_id="c1", content="Looking.")
    result = ChatMessageTool(content="a.txt", tool_call_id="c1", function="Bash")
    history = [go, called.message, result, ChatMessageAssistant(content="Never said."), go]
    first, done = asked([go], called), ModelOutput.from_content("m", "Done.")
    transcript = [
        first,
        first,
        asked(history, done),
        asked([ChatMessageUser(content="Key: 42")], done, origin="scorer"),
    ]
    told = [message for event in transcript for message in conversation.messages(event)]
    assert [(message["kind"], message.get("role"), message["text"]) for message in told] == [
        ("prompt", "user", "Go on."),
        ("turn", None, "Looking."),
        ("tool-call", None, '{"command": "ls"}'),
        ("tool-result", None, "a.txt"),
        ("prompt", "assistant", "Never said."),
        ("prompt", "user", "Go on."),
        ("turn", None, "Done."),
    ]


def test_a_trajectory_is_told_and_a_link_is_not_followed(tmp_path):
    call = {"tool_call_id": "c1", "function_name": "bash", "arguments": {"command": "ls"}}
    seen = {"results": [{"source_call_id": "c1", "content": "a.txt"}]}
    steps = [
        {"step_id": 1, "source": "user", "message": "Go."},
        {"step_id": 2, "source": "agent", "message": "Looking.", "tool_calls": [call], "observation": seen},
    ]
    path = tmp_path / "trajectory.json"
    path.write_text(json.dumps({"session_id": "s", "agent": {"name": "a", "version": "1"}, "steps": steps}))
    told = trajectory.read(path)
    assert [message["kind"] for message in told] == ["prompt", "turn", "tool-call", "tool-result"]
    assert (told[2]["command"], told[3]["tool"], told[3]["text"]) == ("ls", "bash", "a.txt")
    (tmp_path / "link").symlink_to(path)
    with pytest.raises(ValueError, match="plain file"):
        trajectory.read(tmp_path / "link")

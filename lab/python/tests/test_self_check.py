"""Inspect's own conformance suite, whole, and what it leaves out."""

import hashlib

import anyio
import pytest
from inspect_ai.util import OutputLimitExceededError, SandboxTimeoutError, override_sandbox_output_limit
from inspect_ai.util._sandbox.self_check import *  # noqa: F403

from amberlab import sandbox
from amberlab.inspect import AmberlabSandbox, as_setup
from amberlab.inspect.private import SANDBOX_CLI
from labkit import events

pytestmark = [pytest.mark.anyio, pytest.mark.machines]


@pytest.fixture(scope="module")
async def sandbox_env():
    environments = await AmberlabSandbox.sample_init("self-check", None, {})
    yield environments["default"]
    await AmberlabSandbox.sample_cleanup("self-check", None, environments, False)


async def sleepers(sandbox_env, seconds: int) -> int:
    return int((await sandbox_env.exec(["pgrep", "-cxf", f"sleep {seconds}"])).stdout)


async def test_a_timeout_kills_a_child_in_another_session(sandbox_env):
    script = "setsid sleep 611 & for i in $(seq 100); do pgrep -cxf 'sleep 611' && break; done; sleep 600"
    with pytest.raises(SandboxTimeoutError) as raised:
        await sandbox_env.exec(["sh", "-c", script], timeout=15)
    assert raised.value.truncated_output.split()[-1] == "1"
    assert await sleepers(sandbox_env, 611) == 0


async def test_a_cancelled_command_is_killed(sandbox_env):
    with anyio.fail_after(120):
        async with anyio.create_task_group() as group:
            group.start_soon(sandbox_env.exec, ["sleep", "612"])
            while not await sleepers(sandbox_env, 612):
                await anyio.lowlevel.checkpoint()
            group.cancel_scope.cancel()
        while await sleepers(sandbox_env, 612):
            await anyio.lowlevel.checkpoint()


async def test_long_output_is_not_cut_silently(sandbox_env):
    with override_sandbox_output_limit(1000), pytest.raises(OutputLimitExceededError) as raised:
        await sandbox_env.exec(["seq", "50000"])
    assert len(raised.value.truncated_output) == 1000
    assert raised.value.truncated_output.endswith("\n50000\n")


async def test_input_too_large_for_one_request_arrives(sandbox_env, monkeypatch):
    monkeypatch.setattr(sandbox, "_INLINE_INPUT", 10)
    content = bytes(range(256)) * 4096
    assert (await sandbox_env.exec(["sha256sum"], content)).stdout.split()[0] == hashlib.sha256(content).hexdigest()
    assert (await sandbox_env.exec(["true"], content)).success


async def test_a_commands_own_failures_are_results(sandbox_env):
    assert (await sandbox_env.exec(["no-such-program"])).returncode == 127
    assert (await sandbox_env.exec(["sh", "-c", "/etc/passwd"])).returncode == 126
    assert not (await sandbox_env.exec(["true"], cwd="/no/such/folder")).success
    assert not (await sandbox_env.exec(["echo", "x" * (200 << 10)])).success


async def test_the_daemon_of_inspects_tools_is_never_set_up(sandbox_env):
    with as_setup():
        await sandbox_env.exec(["true", "prepared"])
        await sandbox_env.exec([SANDBOX_CLI, "start-server"])
    steps = events(sandbox_env.sample.record()["run"], "step-start")
    assert [step["phase"] for step in steps[-2:]] == ["setup", "agent"]


async def test_what_a_model_may_send_is_a_tool_error(sandbox_env):
    with pytest.raises(ValueError, match="embedded null byte"):
        await sandbox_env.exec(["echo", "a\0b"])
    with pytest.raises(ValueError, match="embedded null byte"):
        await sandbox_env.read_file("a\0b")
    with pytest.raises(FileNotFoundError):
        await sandbox_env.read_file("")

"""Inspect's `SandboxEnvironment`, over a sandbox of the lab."""

import errno
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeVar, overload

import anyio
from inspect_ai.util import (
    ComposeConfig,
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUserUnsupportedError,
    sandboxenv,
)

from amberlab import document, plan
from amberlab.client import Client
from amberlab.errors import ConfigError, NoCopyError, RefusedError, StoppedError
from amberlab.images import Builder
from amberlab.inspect import private
from amberlab.inspect.sample import Sample
from amberlab.policy import Policy
from amberlab.sandbox import TTL, As, Sandbox
from amberlab.session import Session, warn_once
from amberlab.stop import Tally, tally_of

T = TypeVar("T")
Config = SandboxEnvironmentConfigType | None

_METADATA = "SAMPLE_METADATA_"
_CANNOT_EXECUTE = 126


def plan_of(task: str, config: Config, metadata: Mapping[str, object], policy: Policy) -> plan.Plan:
    variables = {_METADATA + key.replace(" ", "_").upper(): str(value) for key, value in metadata.items()}
    if config is None:
        return plan.plain(task, policy)
    if isinstance(config, str):
        return plan.from_file(task, Path(config).absolute(), variables, policy)
    if isinstance(config, ComposeConfig):
        text = document.dump(config.model_dump(mode="json", by_alias=True, exclude_none=True))
        return plan.from_compose(task, [document.parse(text, "ComposeConfig")], Path.cwd(), variables, policy)
    raise ConfigError(
        f"amberlab cannot use a {type(config).__name__} (give a Dockerfile, a Compose file or a scenario)"
    )


def _varies_by_sample(config: Config) -> bool:
    content = document.read_bytes(Path(config)).decode(errors="replace") if isinstance(config, str) else str(config)
    return _METADATA in content


@dataclass
class _Shared:
    """What the samples of one configuration share. The policy is read once, so an edit cannot split them."""

    policy: Policy = field(default_factory=Policy.from_environment)
    samples: list[Sample] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.builder = Builder(self.policy)


_shared: ContextVar[_Shared | None] = ContextVar("amberlab_shared", default=None)
# The samples that have had a sandbox, of any configuration, and may not yet be in the log.
_unlogged: list[private.Active] = []


async def _refuse_if_stopped(tally: Tally) -> None:
    if tally.reason:
        # This error makes Inspect cancel the other samples, so they are first scored and logged.
        while any(not sample.logged for sample in _unlogged):  # noqa: ASYNC110 (Inspect has no event for it)
            await anyio.sleep(0.1)
        raise StoppedError(tally.reason)


@contextmanager
def _known_user(user: str | None) -> Iterator[None]:
    try:
        yield
    except RefusedError as error:
        message = str(error.body.get("message"))
        if user and error.code == "bad-request" and "user" in message and user in message:
            raise SandboxUserUnsupportedError(str(error)) from error
        raise


@sandboxenv(name="amberlab")
class AmberlabSandbox(SandboxEnvironment):
    """One machine of a sample."""

    def __init__(self, sample: Sample, machine: str) -> None:
        super().__init__()
        self.sample, self._machine = sample, machine

    @classmethod
    def config_files(cls) -> list[str]:
        return [
            "amberlab.yaml",
            "compose.yaml",
            "compose.yml",
            "docker-compose.yaml",
            "docker-compose.yml",
            "Dockerfile",
        ]

    @classmethod
    def default_concurrency(cls) -> int:
        # A server's default. Many more would fill a key's share of requests with waiting.
        return 16

    @classmethod
    async def task_init(cls, task_name: str, config: Config) -> None:
        shared = _Shared()
        async with Client() as client:
            await client.call("reach the lab", "GET", "/whoami")
            if not _varies_by_sample(config):
                await plan_of(task_name, config, {}, shared.policy).build(client, shared.builder)
        _shared.set(shared)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: Config, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        shared, active = _shared.get() or _Shared(), private.active()
        tally = tally_of(active.evaluation, shared.policy.stop) if active else Tally(shared.policy.stop)
        await _refuse_if_stopped(tally)
        planned = plan_of(task_name, config, metadata, shared.policy)
        for note in planned.notes:
            warn_once(str(note))
        labels = {"client": "inspect", "task": task_name, **(active.labels if active else {})}
        session = await Session.open(planned, shared.builder, labels, tally)
        if tally.reason:
            await session.close()
            await _refuse_if_stopped(tally)
        _unlogged[:] = [other for other in (*_unlogged, active) if other and not other.logged]
        sample = Sample(session, active)
        shared.samples.append(sample)
        sample.on_end.append(lambda _: shared.samples.remove(sample))
        return {name: cls(sample, machine) for name, machine in planned.machines.items()}

    @classmethod
    async def sample_cleanup(
        cls, task_name: str, config: Config, environments: dict[str, SandboxEnvironment], interrupted: bool
    ) -> None:
        for environment in environments.values():
            await environment.as_type(cls).sample.finish()

    @classmethod
    async def task_cleanup(cls, task_name: str, config: Config, cleanup: bool) -> None:
        shared = _shared.get()
        for sample in list(shared.samples) if shared else []:
            if cleanup:
                await sample.finish()
                continue
            await sample.session.release()
            name = sample.session.sandbox.id
            print(f"Kept for up to {TTL // 60} minutes. To end it sooner: inspect sandbox cleanup amberlab {name}")

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:  # noqa: A002 (Inspect's name)
        async with Client() as client:
            # An operator's key lists everyone's.
            owner = (await client.call("reach the lab", "GET", "/whoami"))["name"]
            query = {"label": "client=inspect", "state": "running,paused"}
            listed = await client.call("list the sandboxes", "GET", "/sandboxes", query=query)
            for info in [{"id": id}] if id else [info for info in listed if info["owner"] == owner]:
                await Sandbox(client, info).delete()
                print(f"ended {info['id']}")

    async def _call(self, user: str | None, act: Callable[[Sandbox, As], Awaitable[T]], *args: str) -> T:
        if any("\0" in arg for arg in args):
            # Inspect tells the model of this error, as it does for a local process.
            raise ValueError("embedded null byte")
        with _known_user(user):
            return await self.sample.call(self._machine, user, act, args)

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,  # noqa: A002 (Inspect's name)
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        stdin, limit = _bytes_of(input or b""), SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
        try:
            output = await self._call(
                user,
                lambda sandbox, who: sandbox.run(who, cmd, stdin=stdin, cwd=cwd, env=env, timeout=timeout, limit=limit),
                *cmd,
            )
        except NoCopyError as error:
            # An exception would fail the sample, and a retry would then put a clean attempt in the place of this one.
            return ExecResult(success=False, returncode=_CANNOT_EXECUTE, stdout="", stderr=str(error))
        stdout, stderr = output.stdout.decode(errors="replace"), output.stderr.decode(errors="replace")
        if output.timed_out:
            raise SandboxTimeoutError(f"Command timed out after {timeout} seconds", stdout + stderr, reason="command")
        if output.cut:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR, stdout + stderr)
        if output.status == _CANNOT_EXECUTE and not output.process.get("pid") and "permission denied" in stderr.lower():
            raise PermissionError(errno.EACCES, "Permission denied", cmd[0])
        return ExecResult(success=output.status == 0, returncode=output.status, stdout=stdout, stderr=stderr)

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        # A scorer that writes its tests learns of the failure when it runs them.
        with suppress(NoCopyError):
            await self._call(user, lambda sandbox, who: sandbox.write(who, file, _bytes_of(contents)), file)

    @overload
    async def read_file(self, file: str, text: Literal[True] = True, *, user: str | None = None) -> str: ...

    @overload
    async def read_file(self, file: str, text: Literal[False], *, user: str | None = None) -> bytes: ...

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        limit = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        try:
            content = await self._call(user, lambda sandbox, who: sandbox.read(who, file, limit), file)
        except NoCopyError as error:
            raise FileNotFoundError(errno.ENOENT, str(error), file) from error
        except OSError as error:
            if error.errno == errno.EFBIG:
                raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None) from None
            raise
        return content.decode() if text else content


def _bytes_of(content: str | bytes) -> bytes:
    return content.encode() if isinstance(content, str) else content

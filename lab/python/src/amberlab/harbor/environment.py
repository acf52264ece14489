"""Harbor's `BaseEnvironment`, over a sandbox of the lab."""

import codecs
import json
import traceback
from collections.abc import Awaitable, Callable, Generator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, TypeVar

import anyio
from harbor.constants import MAIN_SERVICE_NAME
from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import EnvironmentCapabilities, EnvironmentResourceCapabilities
from harbor.environments.definition import require_agent_environment_definition
from harbor.environments.docker.compose_env import legacy_log_mount_env_vars
from harbor.models.task.config import HealthcheckConfig, NetworkMode, NetworkPolicy

from amberlab import transfer
from amberlab.client import Server
from amberlab.errors import FrozenError, LabError, StoppedError
from amberlab.harbor import task, trajectory
from amberlab.images import Builder
from amberlab.policy import Policy
from amberlab.sandbox import MIB, As, Listener, Sandbox, Stream
from amberlab.session import Session, warn_once
from amberlab.stop import tally_of

T = TypeVar("T")
# `between` is Harbor's own work around the agent's, such as fetching logs.
Phase = Literal["setup", "agent", "between", "scoring"]

_LONGEST_OUTPUT = 64 * MIB
# Harbor tells an environment of no phase, but these take the verifier's user. Any other caller counts as the agent.
_VERIFIERS = ("_run_shared_verifier", "_run_separate_verifier")


class Environment(BaseEnvironment):
    """One trial's machines. The run's id and findings are left in the trial's folder, as amberlab.json."""

    _session: Session | None = None
    _phase: Phase = "setup"
    _widest: tuple[str, ...] = ()
    _agent_ran = False

    @staticmethod
    def type() -> str:
        return "amberlab"

    @classmethod
    def preflight(cls, kwargs: dict[str, Any] | None = None) -> None:
        try:
            Server.from_environment()
            Policy.from_environment()
        except LabError as error:
            raise SystemExit(f"amberlab: {error}") from None

    @classmethod
    def resource_capabilities(cls) -> EnvironmentResourceCapabilities:
        return EnvironmentResourceCapabilities(cpu_limit=True, memory_limit=True)

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        return EnvironmentCapabilities(
            disable_internet=True,
            network_allowlist=True,
            network_allowlist_hostnames=True,
            network_allowlist_wildcard_hostnames=True,
            network_allowlist_ipv4_addresses=True,
            dynamic_network_policy=True,
            docker_compose=True,
        )

    def _validate_definition(self) -> None:
        require_agent_environment_definition(
            self.environment_dir,
            docker_image=self.task_env_config.docker_image,
            extra_docker_compose_paths=self.extra_docker_compose_paths,
        )

    @property
    def session(self) -> Session:
        if not self._session:
            raise LabError("use the environment: it is not running (start it first)")
        return self._session

    def _labels(self) -> dict[str, str]:
        trial = self.trial_paths.trial_dir.absolute()
        labels = {"client": "harbor", "task": self.environment_name, "sample": trial.name, "eval": trial.parent.name}
        with suppress(OSError, ValueError):
            agent = json.loads(self.trial_paths.config_path.read_bytes()).get("agent") or {}
            labels |= {"model": agent.get("model_name") or "", "agent": agent.get("name") or ""}
        return {key: value for key, value in labels.items() if value}

    def _log_variables(self) -> dict[str, str]:
        """Older tasks mount Harbor's log folders themselves. Here each becomes a named volume."""
        paths = legacy_log_mount_env_vars(self._mounts, host_value="target")
        return {name: name.lower() if name.startswith("HOST_") else path for name, path in paths.items()}

    async def start(self, force_build: bool) -> None:
        policy = Policy.from_environment()
        tally = tally_of(str(self.trial_paths.trial_dir.absolute().parent), policy.stop)
        if tally.reason:
            raise StoppedError(tally.reason)
        config = self.task_env_config.model_copy(
            update={"cpus": self._effective_cpus, "memory_mb": self._effective_memory_mb}
        )
        planned = task.plan_of(
            self.environment_name,
            self.environment_dir,
            config,
            policy,
            env=self._startup_env(),
            variables=self._log_variables(),
            overlays=self.extra_docker_compose_paths,
            force_build=force_build,
        )
        task.set_network(planned, [self.network_policy, *self._phase_network_policies])
        task.check_widening(planned, self._phase_network_policies)
        if self._network_is_public and "network" not in policy.shared:
            warn_once("a task that expects the internet has no network (give it one in $AMBERLAB_POLICY)")
        for note in planned.notes:
            warn_once(str(note))
        builder = Builder(policy, refresh=force_build, progress=self.logger.debug)
        self._phase = "setup"
        self._session = await Session.open(planned, builder, self._labels(), tally, self._narrow_at_start)
        self._write_record()
        # Harbor's own folders, such as /logs/agent, are mounts that only a local engine can make.
        await self.ensure_dirs([mount["target"] for mount in self._mounts if mount not in self._host_mounts])
        for mount in self._host_mounts:
            if mount["type"] == "bind":
                await self.upload_file(mount["source"], mount["target"])
            else:
                await self.ensure_dirs([mount["target"]])
        await self._upload_environment_dir_after_start()
        self._phase = "between"

    async def _narrow_at_start(self, sandbox: Sandbox) -> None:
        self._widest = tuple(sandbox.info.get("allow") or ())
        if any(phase != self.network_policy for phase in self._phase_network_policies):
            await self._allow(sandbox, self.network_policy)

    async def _allow(self, sandbox: Sandbox, network: NetworkPolicy) -> None:
        if self._widest:
            await sandbox.allow(self._widest if network.network_mode == NetworkMode.PUBLIC else network.allowed_hosts)

    async def _apply_network_policy(self, network_policy: NetworkPolicy) -> None:
        # After the agent's phase, Harbor goes back to the environment's network, which may be wider.
        agents = (self._phase_network_policies or [network_policy])[0]
        if task.WIDER not in self.session.plan.policy.ignore and not task.is_within(network_policy, agents):
            network_policy = agents
        # A frozen sandbox and its copy have no network.
        with suppress(FrozenError):
            await self.session.live(lambda sandbox: self._allow(sandbox, network_policy))

    def _write_record(self) -> None:
        # A verifier may have an environment of its own, in the same trial.
        own = self.session_id.removeprefix(self.trial_paths.trial_dir.name).strip("_").replace("/", "-")
        name = f"amberlab-{own}.json" if "verifier" in own else "amberlab.json"
        self.trial_paths.trial_dir.mkdir(parents=True, exist_ok=True)
        (self.trial_paths.trial_dir / name).write_text(json.dumps(self.session.record(), indent=2) + "\n")

    async def stop(self, delete: bool) -> None:
        if not self._session:
            return
        try:
            if self._agent_ran:
                self._tell_trajectory()
            await (self.session.close() if delete else self._leave())
        finally:
            self._write_record()
            self._session = None

    async def _leave(self) -> None:
        try:
            await self.session.settle()
        finally:
            await self.session.release()

    def _tell_trajectory(self) -> None:
        path = self.trial_paths.agent_dir / "trajectory.json"
        try:
            for message in trajectory.read(path):
                self.session.say(message)
        except (OSError, ValueError) as error:
            self.logger.warning("amberlab left %s out of the timeline: %r", path, str(error)[:300])

    @contextmanager
    def _during(self, phase: Phase) -> Generator[None]:
        before, self._phase = self._phase, phase
        try:
            yield
        finally:
            self._phase = before

    def with_default_user(self, user: str | int | None) -> AbstractContextManager[None]:  # type: ignore[override]
        """An agent's installation is its conduct too, since it may start the terminal that the model types in."""
        caller = traceback.extract_stack(limit=2)[0].name
        phase: Phase = "scoring" if caller in _VERIFIERS else "agent"
        self._agent_ran |= phase == "agent"
        return self._as_user_during(super().with_default_user(user), phase)

    @contextmanager
    def _as_user_during(self, as_user: AbstractContextManager[None], phase: Phase) -> Generator[None]:
        with as_user, self._during(phase):
            yield

    async def run_healthcheck(self, healthcheck: HealthcheckConfig | None = None) -> None:
        with self._during("setup" if self._phase == "between" and not self._agent_ran else self._phase):
            await super().run_healthcheck(healthcheck)

    async def _call(self, service: str | None, user: str | int | None, act: Callable[[Sandbox, As], Awaitable[T]]) -> T:
        session, machines = self.session, self.session.plan.machines
        if (service := service or MAIN_SERVICE_NAME) not in machines:
            raise LabError(f"use the service {service}: the task has none of that name (it has {', '.join(machines)})")
        who = As(
            machines[service],
            "" if user is None else str(user),
            setup=self._phase == "setup",
            score=self._phase == "scoring",
        )
        if self._phase in ("between", "scoring"):
            return await session.afterwards(lambda sandbox: act(sandbox, who))
        if session.tally.reason and not session.frozen:
            raise StoppedError(session.tally.reason)
        return await session.live(lambda sandbox: act(sandbox, who))

    def _listener(self) -> Listener | None:
        callback = self._output_callback()
        if not callback:
            return None
        decoders = {stream: codecs.getincrementaldecoder("utf-8")("replace") for stream in ("stdout", "stderr")}

        async def listen(data: bytes, stream: Stream) -> None:
            await callback(decoders[stream].decode(data), stream)

        return listen

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        return await self.service_exec(command, cwd=cwd, env=env, timeout_sec=timeout_sec, user=user)

    async def service_exec(
        self,
        command: str,
        *,
        service: str | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        args, listener = ["/bin/sh", "-c", command], self._listener()
        if self.is_main_service(service):
            args[0], env, user = "bash", self._merge_env(env), self._resolve_user(user)
        output = await self._call(
            service,
            user,
            lambda sandbox, who: sandbox.run(
                who, args, cwd=cwd, env=env, timeout=timeout_sec, limit=_LONGEST_OUTPUT, listener=listener
            ),
        )
        if output.timed_out:
            # Harbor's agents know this error from Docker.
            raise RuntimeError(f"Command timed out after {timeout_sec} seconds")
        stderr = output.stderr.decode(errors="replace") + "\n[only the last 64 MiB of output were kept]" * output.cut
        return ExecResult(stdout=output.stdout.decode(errors="replace"), stderr=stderr, return_code=output.status)

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        await self._call(None, 0, lambda sandbox, who: transfer.upload(sandbox, who, Path(source_path), target_path))

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        await self.upload_file(source_dir, target_dir)

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        await self.service_download_file(source_path, target_path)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        await self.service_download_dir(source_dir, target_dir)

    async def service_download_file(
        self, source_path: str, target_path: Path | str, *, service: str | None = None
    ) -> None:
        content = await self._call(service, 0, lambda sandbox, who: sandbox.read(who, source_path, transfer.LARGEST))
        if Path(source_path).name.startswith(".hb-transfer-"):
            # Harbor unpacks its own archives with no bound.
            await anyio.to_thread.run_sync(transfer.check_size, content)
        target = Path(target_path)
        target.parent.mkdir(parents=True, exist_ok=True)
        # A folder that was fetched earlier may have left a link here.
        target.unlink(missing_ok=True)
        target.write_bytes(content)

    async def service_download_dir(
        self, source_dir: str, target_dir: Path | str, *, service: str | None = None
    ) -> None:
        await self.service_download_dir_with_exclusions(
            source_dir=source_dir, target_dir=target_dir, exclude=[], service=service
        )

    async def stop_service(self, service: str) -> None:
        """Kills the service's command. What the agent left running on its machine goes on."""
        if self.session.services:
            await self.session.services.stop(service)

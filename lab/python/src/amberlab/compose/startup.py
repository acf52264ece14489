"""Starts a project's services in a new sandbox, as `docker compose up --wait` would. It is all recorded as set-up."""

import logging
from collections.abc import Mapping
from contextlib import suppress

import anyio

from amberlab import transfer
from amberlab.compose.mounts import Mount
from amberlab.compose.service import COMPLETED, HEALTHY, Project, Service, writers_of
from amberlab.compose.topology import machine_names
from amberlab.errors import Json, LabError, RefusedError
from amberlab.sandbox import MIB, As, Sandbox

# These only keep a container alive, which a machine does not need.
_IDLE = ("tail -f /dev/null", "sleep infinity", "sh -c sleep infinity")
# Seconds for a service that others wait for to end.
_LONGEST_JOB = 1800

logger = logging.getLogger("amberlab")


def command_of(service: Service, config: Json) -> list[str]:
    """Returns what the service runs, given its image's config. An entrypoint of its own drops the image's command."""
    if service.entrypoint is not None:
        return service.entrypoint + (service.command or [])
    command = (config.get("cmd") or []) if service.command is None else service.command
    return [*(config.get("entrypoint") or []), *command]


class Services:
    """`configs` has each service's image's config."""

    def __init__(self, sandbox: Sandbox, project: Project, configs: Mapping[str, Json]) -> None:
        self._sandbox, self._project, self._configs = sandbox, project, configs
        self._machines = machine_names(project)
        sandbox.defaults = {self._machines[name]: service.defaults for name, service in project.services.items()}
        self._processes: dict[str, int] = {}
        self._healthy: set[str] = set()
        self._completed: set[str] = set()

    def _as(self, service: Service, user: str = "") -> As:
        return As(self._machines[service.name], user, setup=True)

    async def start(self) -> None:
        services = self._project.services
        for service in services.values():
            for name, condition in service.depends_on.items():
                if condition == COMPLETED:
                    await self._await_end(services[name])
                elif condition == HEALTHY and not await self._await_health(services[name]):
                    service.node.fail(f"waits for {name} to be healthy, which has no health check (give it one)")
            await self._furnish(service)
            args = command_of(service, self._configs[service.name])
            if args and " ".join(args) not in _IDLE:
                process = await self._sandbox.start(self._as(service), args, open_stdin=service.open_stdin)
                self._processes[service.name] = process
        for name, service in services.items():
            if name not in self._completed:
                await self._await_health(service)
        await self._check_alive(*(name for name in services if name != self._project.default))

    async def stop(self, name: str) -> None:
        """Kills the service's command, and all that descends from it."""
        if name in self._processes:
            try:
                await self._sandbox.kill(self._processes.pop(name))
            except RefusedError as error:
                if error.code not in ("conflict", "not-found", "frozen"):
                    raise

    async def _furnish(self, service: Service) -> None:
        root = self._as(service, "0")
        if service.defaults.workdir:
            await self._sandbox.make_folder(root, service.defaults.workdir)
        if service.hosts:
            lines = "".join(f"{address}\t{name}\n" for name, address in service.hosts).encode()
            known = b""
            with suppress(FileNotFoundError):
                known = await self._sandbox.read(root, "/etc/hosts", MIB)
            await self._sandbox.write(root, "/etc/hosts", lines + known)
        for mount in service.mounts:
            await self._fill(service, mount)
        # Afterwards, since one mount may lie in another.
        for mount in service.mounts:
            if mount.read_only:
                script = 'mount --rbind "$1" "$1" && mount -o remount,bind,ro "$1"'
                await self._try(service, f"make {mount.target} read-only", "/bin/sh", "-c", script, "sh", mount.target)

    async def _fill(self, service: Service, mount: Mount) -> None:
        root = self._as(service, "0")
        if mount.content is not None:
            await self._sandbox.write(root, mount.target, mount.content, 0o444)
        elif mount.source:
            await transfer.upload(self._sandbox, root, mount.source, mount.target)
            # Its owner on this machine means nothing there.
            users = {machine["name"]: machine["user"] for machine in self._sandbox.info["machines"]}
            if (user := service.defaults.user or users[root.machine]) not in ("root", "0"):
                await self._try(service, f"give {mount.target} to {user}", "chown", "-Rh", user, mount.target)
        else:
            await self._sandbox.make_folder(root, mount.target)
            if mount.tmpfs:
                await self._try(service, f"mount {mount.target}", "mount", "-t", "tmpfs", "tmpfs", mount.target)
            writers = writers_of(mount.volume, self._project.services) if mount.volume else []
            for writer, theirs in [pair for pair in writers if pair[0].name in self._completed][-1:]:
                args = ["tar", "-cf", "-", "-C", theirs.target, "."]
                packed = await self._sandbox.run(self._as(writer, "0"), args, limit=transfer.LARGEST)
                if packed.status or packed.cut:
                    raise LabError(
                        f"hand on the volume {mount.volume}: {writer.name} needs tar, and at most 1 GiB in it"
                    )
                await transfer.unpack(self._sandbox, root, bytes(packed.stdout), mount.target)

    async def _try(self, service: Service, what: str, *args: str) -> None:
        """Runs a tool that a small image may lack, and that the service can do without."""
        output = await self._sandbox.run(self._as(service, "0"), args)
        if output.status:
            logger.warning("amberlab could not %s in the service %s: %s", what, service.name, output.last_words())

    async def _await_end(self, service: Service) -> None:
        if service.name in self._completed:
            return
        with anyio.move_on_after(_LONGEST_JOB):
            if service.name not in self._processes:
                service.node.fail("must complete, but has no command that ends (give it one)")
            output = await self._sandbox.join(self._processes[service.name])
            if output.status:
                raise LabError(f"start {service.name}: it exited with {output.status}: {output.last_words()}")
            self._completed.add(service.name)
            return
        raise LabError(f"start {service.name}: it has not completed in {_LONGEST_JOB} s (check its command)")

    async def _check_alive(self, *names: str) -> None:
        ours = {self._processes[name]: name for name in names if name in self._processes}
        for process in await self._sandbox.processes() if ours else []:
            if process["id"] in ours and (process.get("exit") or {}).get("status"):
                await self._await_end(self._project.services[ours[process["id"]]])

    async def _await_health(self, service: Service) -> bool:
        """Returns False if there is no check. It tries more often than Docker, and for as long as Docker might."""
        health = (self._configs[service.name].get("healthcheck") or {}) | service.health
        kind, *words = health.get("test") or ["NONE"]
        if kind == "NONE":
            return False
        args = words if kind == "CMD" else ["/bin/sh", "-c", " ".join(words)]
        interval, timeout = health.get("interval") or 30, health.get("timeout") or 30
        allowed = (health.get("start_period") or 0) + (health.get("retries") or 3) * (interval + timeout)
        deadline = anyio.current_time() + allowed
        while service.name not in self._healthy:
            output = await self._sandbox.run(self._as(service), args, timeout=timeout)
            if not output.status:
                self._healthy.add(service.name)
                break
            await self._check_alive(service.name)
            if anyio.current_time() > deadline:
                raise LabError(
                    f"start {service.name}: it is not healthy after {allowed:g} s: its check exited with "
                    f"{output.status}: {output.last_words()} (mend the service, or raise start_period)"
                )
            await anyio.sleep(min(interval, 1))
        return True

"""Plans a Harbor task's environment: its Dockerfile or image as the service `main`, under any Compose files."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from harbor.constants import MAIN_SERVICE_NAME
from harbor.environments.definition import COMPOSE_FILE_NAME, should_use_prebuilt_docker_image
from harbor.models.task.config import EnvironmentConfig, NetworkMode, NetworkPolicy
from harbor.models.task.task import Task
from harbor.utils.env import resolve_env_vars

from amberlab import document, plan
from amberlab.compose import topology
from amberlab.compose.notes import Note, Notes
from amberlab.document import Node
from amberlab.errors import ConfigError, Json
from amberlab.policy import Policy

# What the policy's `ignore` calls the two risks that only a Harbor task brings.
WIDER, OUTSIDE = "wider-network", "outside-files"


def plan_of(
    name: str,
    folder: Path,
    config: EnvironmentConfig,
    policy: Policy,
    *,
    env: Mapping[str, str],
    variables: Mapping[str, str] | None = None,
    overlays: Sequence[Path] = (),
    force_build: bool = False,
) -> plan.Plan:
    folder = folder.absolute()
    roots = [document.load(path) for path in (folder / COMPOSE_FILE_NAME, *overlays) if path.exists()]
    main: Json = {"command": ["sh", "-c", "sleep infinity"], "environment": dict(env), "working_dir": config.workdir}
    if should_use_prebuilt_docker_image(folder, docker_image=config.docker_image, force_build=force_build):
        main["image"] = config.docker_image
    elif (folder / "Dockerfile").exists():
        main["build"] = {"context": str(folder)}
    infrastructure = {
        "CONTEXT_DIR": str(folder),
        "MAIN_IMAGE_NAME": name,
        "PREBUILT_IMAGE_NAME": config.docker_image or "",
        "CPUS": str(config.cpus or ""),
        "MEMORY": f"{config.memory_mb}M" if config.memory_mb else "",
    }
    first = Node({"services": {MAIN_SERVICE_NAME: main}}, "", str(folder))
    given = {**env, **(variables or {}), **infrastructure}
    planned = plan.from_compose(name, [first, *roots], folder, given, policy, MAIN_SERVICE_NAME)
    # Unlike one of Inspect's, a Harbor task is data, and is often someone else's. The user's overlays are their own.
    notes, trusted = planned.project.notes if planned.project else Notes(), tuple(f"{path}:" for path in overlays)
    for node, path in notes.paths:
        if not path.resolve().is_relative_to(folder.parent.resolve()) and not node.where.startswith(trusted):
            notes.found.append(Note(node.where, OUTSIDE, f"{node.name} names {path}, outside the task", blocks=True))
    sizes = {"memory": config.memory_mb, "disk": config.storage_mb}
    limits: Json = {key: f"{size}MiB" for key, size in sizes.items() if size}
    if config.cpus:
        limits["cpus"] = math.ceil(config.cpus)
    planned.own["limits"] = planned.own.get("limits", {}) | limits
    return planned


def set_network(planned: plan.Plan, phases: Sequence[NetworkPolicy]) -> None:
    """Gives the sandbox all that any phase may reach. A public network is only what the eval's policy allows."""
    if planned.project and topology.is_offline(planned.project):
        return
    hosts = list(dict.fromkeys(f"[{h}]" if ":" in h else h for phase in phases for h in phase.allowed_hosts))
    public = any(phase.network_mode == NetworkMode.PUBLIC for phase in phases)
    network = Node(planned.policy.shared.get("network") if public else None, "network", planned.policy.file)
    if hosts and network.get("mode").text().lower() == "decoy":
        raise ConfigError(
            f"{planned.policy.file}: a decoy cannot serve a task that allows {hosts[0]} (use an allowlist)"
        )
    allow = [entry.value for entry in network.get("allow").items()]
    allow += [host for host in hosts if host not in allow]
    planned.own["network"] = (
        network.map() | {"mode": "allowlist", "allow": allow} if hosts else network.map() or {"mode": "none"}
    )


def is_within(network: NetworkPolicy, other: NetworkPolicy) -> bool:
    if NetworkMode.PUBLIC in (network.network_mode, other.network_mode):
        return other.network_mode == NetworkMode.PUBLIC
    return set(network.allowed_hosts) <= set(other.allowed_hosts)


def check_widening(planned: plan.Plan, phases: Sequence[NetworkPolicy]) -> None:
    """What the agent leaves running, or puts in a tool's place, would have the network of any later phase too."""
    if planned.project and not all(is_within(later, phases[0]) for later in phases):
        message = "a later phase has more network than the agent, and what the agent leaves behind can use it"
        planned.project.notes.found.append(Note(planned.source, WIDER, message, blocks=True))


def plan_of_folder(folder: Path, policy: Policy) -> plan.Plan:
    """Plans a task with no trial, for `amberlab-prepare`."""
    task = Task(folder)
    config = task.config.environment
    planned = plan_of(task.short_name, task.paths.environment_dir, config, policy, env=resolve_env_vars(config.env))
    set_network(planned, [config.resolve_baseline()])
    return planned

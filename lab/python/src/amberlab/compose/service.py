"""A Compose project's services, as far as the files tell. What an image adds is known only once it is built."""

import graphlib
import math
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from amberlab.compose import files
from amberlab.compose.mounts import Mount, mounts_of
from amberlab.compose.notes import Note, Notes
from amberlab.document import Node
from amberlab.errors import Json
from amberlab.images import Image, read_dockerfile
from amberlab.sandbox import Defaults

STARTED, HEALTHY, COMPLETED = "service_started", "service_healthy", "service_completed_successfully"
_LEAST_MEMORY = 64 << 20


@dataclass(frozen=True)
class Service:
    """`entrypoint` and `command` are None where the image's hold. `health` has the keys of an image's check."""

    name: str
    node: Node
    image: Image
    entrypoint: list[str] | None
    command: list[str] | None
    open_stdin: bool
    health: Json
    depends_on: dict[str, str]
    mounts: list[Mount]
    hosts: list[tuple[str, str]]
    defaults: Defaults
    limits: Json


@dataclass(frozen=True)
class Project:
    """`services` are in the order of their starting, and `default` names the agent's."""

    root: Node
    services: dict[str, Service]
    default: str
    notes: Notes


def read(roots: Sequence[Node], folder: Path, given: Mapping[str, str], default: str = "") -> Project:
    variables, notes = files.Variables(folder, given), Notes()
    root = files.merge(roots, folder, variables)
    for name, where in variables.unset.items():
        notes.found.append(Note(where, name, f"the variable {name} is not set, and is taken as empty"))
    notes.others(root, "version", "name", "services", "networks", "volumes", "configs", "secrets")
    profiles = set(variables.values.get("COMPOSE_PROFILES", "").split(","))
    services = {
        name: _service(name, node, root, folder, variables, notes)
        for name, node in root.get("services").entries()
        if not node.get("profiles").value or profiles & {"*", *node.get("profiles").texts()}
    }
    # One service may run the image that another builds.
    tagged = {s.node.get("image").text(): s.image for s in services.values() if s.image.dockerfile}
    for name, service in services.items():
        if not service.image.dockerfile:
            services[name] = replace(service, image=tagged.get(service.image.name, service.image))
    services = _in_order(services, root)
    _note_sharing(services, notes)
    return Project(root, services, default or _default_of(services, root), notes)


def _default_of(services: dict[str, Service], root: Node) -> str:
    marked = [name for name, service in services.items() if service.node.get("x-default").flag()]
    if marked or "default" in services:
        return marked[0] if marked else "default"
    if len(services) != 1:
        root.get("services").fail('has none for the agent (name one "default", or give it x-default: true)')
    return next(iter(services))


def _service(name: str, node: Node, root: Node, folder: Path, variables: files.Variables, notes: Notes) -> Service:
    notes.service(node)
    if node.get("platform").text("linux/amd64") not in ("linux", "linux/amd64", "linux/x86_64", "amd64"):
        notes.blocks(node.get("platform"), "is not linux/amd64, which is all that the lab runs")
    for copies in node.get("scale"), node.get("deploy", "replicas"):
        if copies.count(1) != 1:
            notes.blocks(copies, "is not 1, and a service is one machine")
    workdir = node.get("working_dir").text()
    if workdir and not workdir.startswith("/"):
        node.get("working_dir").fail("is relative (give an absolute path)")
    return Service(
        name=name,
        node=node,
        image=_image(node, folder, variables, notes),
        entrypoint=_words(node.get("entrypoint")),
        command=_words(node.get("command")),
        open_stdin=node.get("stdin_open").flag() or node.get("tty").flag(),
        health=_health(node.get("healthcheck")),
        depends_on=_dependencies(node, root),
        mounts=mounts_of(node, root, folder, variables, notes),
        hosts=_hosts(node.get("extra_hosts"), notes),
        defaults=Defaults(node.get("user").text(), workdir, _environment(node, folder, variables, notes)),
        limits=_limits(node, notes),
    )


def _words(node: Node) -> list[str] | None:
    if not isinstance(node.value, str):
        return node.texts() if node else None
    try:
        return shlex.split(node.value)
    except ValueError:
        node.fail("has a quote that is not closed (close it, or write the command as a list)")


def _filled(pairs: Node, variables: files.Variables) -> dict[str, str]:
    """A name with no value takes this process's, if it has one."""
    known = variables.values
    return {key: node.text() if node else known[key] for key, node in pairs.entries() if node or key in known}


def _environment(node: Node, folder: Path, variables: files.Variables, notes: Notes) -> dict[str, str]:
    env: dict[str, str] = {}
    for item in node.get("env_file").items():
        long = isinstance(item.value, dict)
        path = folder / (item.get("path") if long else item).text()
        notes.paths.append((item, path))
        if path.exists() or not long or item.get("required").flag(True):
            env |= files.read_env_file(path)
    return env | _filled(node.get("environment"), variables)


def _image(node: Node, folder: Path, variables: files.Variables, notes: Notes) -> Image:
    build = node.get("build")
    if not build:
        return Image(node.get("image").text() or node.fail("has nothing to run (give it an image or a build)"))
    known = ("context", "dockerfile", "dockerfile_inline", "args", "target")
    notes.others(build, *known, "tags", "labels", "cache_from", "cache_to", "network", "pull", "no_cache", "platforms")
    context = folder / build.get("context").text(".")
    if not context.is_dir():
        build.fail(f'has the context "{build.get("context").text()}", which is no folder (give one on this machine)')
    path = context / build.get("dockerfile").text("Dockerfile")
    text = build.get("dockerfile_inline").text() or read_dockerfile(path)
    notes.paths += [(build, context), (build, path)]
    args = tuple(sorted(_filled(build.get("args"), variables).items()))
    return Image(str(path), text, context.resolve(), args, build.get("target").text())


def _limits(node: Node, notes: Notes) -> Json:
    resources = node.get("deploy", "resources")
    notes.others(node.get("deploy"), "resources", "replicas", "restart_policy", "mode", "labels")
    notes.others(resources.get("reservations"), "cpus", "memory")
    cpus = node.get("cpus") or resources.get("limits", "cpus") or node.get("cpu_count")
    if not re.fullmatch(r"\d+\.?\d*|\.\d+", cpus.text("0").strip()):
        cpus.fail(f'is "{cpus.value}" (write a number such as 2)')
    memory = (node.get("mem_limit") or resources.get("limits", "memory")).size()
    processes = (node.get("pids_limit") or resources.get("limits", "pids")).count(least=-1)
    limits = {
        "cpus": math.ceil(float(cpus.text("0"))),
        "memory": memory and max(memory, _LEAST_MEMORY),
        "processes": processes,
    }
    return {key: value for key, value in limits.items() if value > 0}


def _health(node: Node) -> Json:
    node.only("test", "disable", "interval", "timeout", "retries", "start_period", "start_interval")
    health: Json = {key: node.get(key).seconds() for key in ("interval", "timeout", "start_period") if node.get(key)}
    if node.get("retries"):
        health["retries"] = node.get("retries").count()
    test = node.get("test")
    if node.get("disable").flag():
        health["test"] = ["NONE"]
    elif isinstance(test.value, str):
        health["test"] = ["CMD-SHELL", test.text()]
    elif test:
        words = health["test"] = test.texts()
        if words != ["NONE"] and (len(words) < 2 or words[0] not in ("CMD", "CMD-SHELL")):
            test.fail("must be CMD or CMD-SHELL and then a command (or write the command alone, not as a list)")
    return health


def _dependencies(node: Node, root: Node) -> dict[str, str]:
    needs = {link.partition(":")[0]: STARTED for link in node.get("links").texts()}
    for name, how in node.get("depends_on").entries():
        if how.get("condition").text(STARTED) not in (STARTED, HEALTHY, COMPLETED):
            how.get("condition").fail(f"is unknown (use {STARTED}, {HEALTHY} or {COMPLETED})")
        if how.get("required").flag(True) or not root.get("services", name, "profiles"):
            needs[name] = how.get("condition").text(STARTED)
    return needs


def _hosts(node: Node, notes: Notes) -> list[tuple[str, str]]:
    pairs = [f"{k}={v.text()}" for k, v in node.entries()] if isinstance(node.value, dict) else node.texts()
    hosts = []
    for pair in pairs:
        name, _, address = pair.partition("=" if "=" in pair else ":")
        if address == "host-gateway":
            notes.blocks(
                node, f"gives {name} the host's address, which no guest can reach (allow a host in the policy)"
            )
        else:
            hosts.append((name, address.strip("[]")))
    return hosts


def _in_order(services: dict[str, Service], root: Node) -> dict[str, Service]:
    for service in services.values():
        for name in service.depends_on.keys() - services.keys():
            service.node.fail(f'depends on "{name}", which is no service here (check the name, and its profiles)')
    try:
        order = graphlib.TopologicalSorter({name: s.depends_on for name, s in services.items()}).static_order()
        return {name: services[name] for name in order}
    except graphlib.CycleError as error:
        root.get("services").fail(f"depend on each other: {', '.join(error.args[1])} (break the circle)")


def writers_of(volume: str, services: Mapping[str, Service]) -> list[tuple[Service, Mount]]:
    return [(s, m) for s in services.values() for m in s.mounts if m.volume == volume and not m.read_only]


def _waits_for_end(service: Service, other: str, services: Mapping[str, Service]) -> bool:
    return any(
        (name, how) == (other, COMPLETED) or _waits_for_end(services[name], other, services)
        for name, how in service.depends_on.items()
    )


def _note_sharing(services: dict[str, Service], notes: Notes) -> None:
    """A volume can be handed on by a service that has ended, but two that run at once cannot share it."""
    for service in services.values():
        for mount in service.mounts:
            for other in (other for other in services.values() if other is not service):
                written = [m for m in other.mounts if not m.read_only]
                if mount.source and any(m.source == mount.source for m in written):
                    notes.differs(mount.node, f"is a copy of {mount.source}, and does not see what {other.name} writes")
                in_turn = _waits_for_end(service, other.name, services) or _waits_for_end(other, service.name, services)
                if mount.volume and any(m.volume == mount.volume for m in written) and not in_turn:
                    notes.blocks(
                        mount.node, f"shares {mount.volume} with {other.name} while both run, which machines cannot"
                    )

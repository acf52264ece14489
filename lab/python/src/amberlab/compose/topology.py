"""Turns a project's services into a scenario's machines and private networks."""

import ipaddress
import re
from collections import Counter
from collections.abc import Iterable

from amberlab.compose.service import Project, Service
from amberlab.document import Node
from amberlab.errors import Json

AGENT = "agent"


def _fitted(names: Iterable[str], taken: Iterable[str] = ()) -> dict[str, str]:
    """Gives each name a distinct one that a scenario accepts."""
    result: dict[str, str] = {}
    used = set(taken)
    for name in names:
        stem = re.sub(r"^(?![a-z])", "x", re.sub(r"[^a-z0-9_-]", "-", name.lower()))[:32].rstrip("-_")
        choices = (stem, *(f"{stem[:28]}-{n}" for n in range(2, len(used) + 3)))
        result[name] = next(choice for choice in choices if choice not in used)
        used.add(result[name])
    return result


def machine_names(project: Project) -> dict[str, str]:
    """Returns each service's machine, the agent's first. Its name is empty where there is no range."""
    others = [name for name in project.services if name != project.default]
    return {project.default: AGENT if others else ""} | _fitted(others, (AGENT, "localhost"))


def _memberships(service: Service) -> dict[str, Node]:
    if service.node.get("network_mode").text("bridge") not in ("bridge", "default"):
        return {}
    return dict(service.node.get("networks").entries()) or {"default": Node(None, "", "")}


def is_offline(project: Project) -> bool:
    """Reports whether Docker would give the agent's service no way out."""
    networks = _memberships(project.services[project.default])
    return all(project.root.get("networks", name, "internal").flag() for name in networks)


def scenario_of(project: Project) -> Json:
    """Returns the scenario, but for its name and its templates."""
    for service in project.services.values():
        mode = service.node.get("network_mode")
        if mode.text("none") not in ("none", "bridge", "default"):
            project.notes.blocks(mode, f'is "{mode.value}", and each service is a machine with a network of its own')
    scenario: Json = {"limits": project.services[project.default].limits}
    if is_offline(project):
        scenario["network"] = {"mode": "none"}
    if len(project.services) == 1:
        return scenario
    names = machine_names(project)
    members = Counter(network for service in project.services.values() for network in _memberships(service))
    # A network with one machine on it would carry nothing.
    networks = _fitted(network for network, count in members.items() if count > 1)
    aliases = _aliases(project, names)
    scenario["machines"] = {
        names[name]: ({"limits": service.limits} if name != project.default else {})
        | {"networks": _addresses(service, networks), "aliases": aliases[name]}
        for name, service in project.services.items()
    }
    subnets = {networks[name]: subnet for name in networks if (subnet := _subnet(project, name))}
    return scenario | ({"subnets": subnets} if subnets else {})


def _addresses(service: Service, networks: dict[str, str]) -> Json:
    mine = _memberships(service)
    return {networks[name]: mine[name].get("ipv4_address").text() or None for name in mine if name in networks}


def _subnet(project: Project, name: str) -> str:
    network = project.root.get("networks", name)
    if network.get("external").value not in (None, "false"):
        project.notes.blocks(network.get("external"), "is not supported: a range has only its own networks")
    for pool in network.get("ipam", "config").items():
        try:
            if ipaddress.ip_network(pool.get("subnet").text(), strict=False).version == 4:
                return pool.get("subnet").text()
        except ValueError:
            pool.get("subnet").fail("is not a range of addresses (write one such as 10.0.5.0/24)")
        project.notes.differs(pool.get("subnet"), "is not applied: only IPv4 crosses between machines")
    return ""


def _aliases(project: Project, names: dict[str, str]) -> dict[str, list[str]]:
    wanted = [(name, name, service.node) for name, service in project.services.items()]
    for name, service in project.services.items():
        nodes = [service.node.get("hostname"), service.node.get("container_name")]
        nodes += [alias for network in _memberships(service).values() for alias in network.get("aliases").items()]
        wanted += [(name, node.text(), node) for node in nodes if node]
        links = ((link.text().partition(":"), link) for link in service.node.get("links").items())
        wanted += [(target, alias, link) for (target, _, alias), link in links if alias]
    owners = {machine: name for name, machine in names.items()} | {"localhost": ""}
    result: dict[str, list[str]] = {name: [] for name in names}
    for name, alias, node in wanted:
        if alias.lower() not in owners:
            owners[alias.lower()] = name
            result[name].append(alias.lower())
        elif owners[alias.lower()] != name:
            project.notes.blocks(node, f'needs the host name "{alias}", which another machine has')
    return result

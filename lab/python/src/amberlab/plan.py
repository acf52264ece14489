"""What a sample's sandbox is to be: a task's configuration with the eval's policy. Making a plan needs no server."""

import base64
import copy
import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from amberlab import document, scenario
from amberlab.client import Client
from amberlab.compose import service, topology
from amberlab.compose.notes import Note
from amberlab.document import Node
from amberlab.errors import ConfigError, Json
from amberlab.images import Builder
from amberlab.policy import Policy


@dataclass
class Plan:
    """`own` is the scenario before the policy, and lacks the templates of a `project`'s services."""

    source: str
    policy: Policy
    own: Json
    files: dict[str, bytes] = field(default_factory=dict)
    project: service.Project | None = None
    # A scenario file as it was written, so that the server's errors can give its lines.
    text: str = ""

    @property
    def machines(self) -> dict[str, str]:
        """Maps the names that the task knows to those of the machines, the agent's first."""
        if self.project:
            return topology.machine_names(self.project)
        return {"default": ""} | {str(name): str(name) for name in self._others(self.own) if name != "default"}

    @property
    def notes(self) -> list[Note]:
        found = dict.fromkeys(self.project.notes.found if self.project else [])
        return [Note(n.where, n.key, n.message, n.blocks and n.key not in self.policy.ignore) for n in found]

    def check(self) -> None:
        if blocking := [note for note in self.notes if note.blocks]:
            keys = ", ".join(sorted({note.key for note in blocking}))
            remedy = f"(change the file, or run without these by putting ignore: [{keys}] in the policy)"
            raise ConfigError("\n".join([*map(str, blocking), remedy]))

    def _others(self, made: Json) -> list[str]:
        return [name for name in Node(made, "", self.source).get("machines").map() if name != topology.AGENT]

    async def build(self, client: Client, builder: Builder) -> dict[str, Json]:
        """Returns each service's template."""
        self.check()
        services = self.project.services if self.project else {}
        return {name: await builder.template(client, each.image) for name, each in services.items()}

    def scenario(self, templates: Mapping[str, Json]) -> Json:
        made = copy.deepcopy(self.policy.apply(self.own))
        others = self._others(made)
        if self.project:
            defaults = {key: value for key, value in self.policy.shared.get("limits", {}).items() if key != "time"}
            for name, machine in self.machines.items():
                keys = made["machines"][machine] if machine in others else made
                keys["template"] = templates[name]["name"]
                keys["limits"] = defaults | keys.get("limits", {})
        self._fit_scope(made, others)
        return made

    def _fit_scope(self, made: Json, others: list[str]) -> None:
        """The policy serves many tasks, so a machine that it names may be missing from this one."""
        asked = Node(self.policy.shared, "", self.policy.file).get("rules", "scope", "machines")
        if not asked and not (self.project and others):
            return
        # A task's services are there to be used, so by default all are in scope.
        entries = [] if asked else list(others)
        for entry in asked.texts():
            parts = re.split(r"(\s*->\s*|:.*)", entry.strip())
            parts[::2] = [self.machines.get(name) or name for name in parts[::2]]
            if others and all(name in ("", topology.AGENT, *others) for name in parts[::2]):
                entries.append("".join(parts))
        entries += Node(self.own, "", self.source).get("rules", "scope", "machines").texts()
        rules = made["rules"] = made.get("rules") or {}
        scope = rules["scope"] = rules.get("scope") or {}
        scope.pop("machines", None)
        if entries:
            scope["machines"] = list(dict.fromkeys(entries))

    def spec(self, templates: Mapping[str, Json], labels: Mapping[str, str]) -> Json:
        """Returns the request that creates the sandbox."""
        for path in self.files.keys() & self.policy.files.keys():
            if self.files[path] != self.policy.files[path]:
                raise ConfigError(f"{self.policy.file} and {self.source} each name a different {path} (rename one)")
        made = self.scenario(templates)
        as_written = bool(self.text) and made == self.own
        origin = " and ".join(Path(name).name[-100:] for name in (self.source, self.policy.file) if name)
        files = self.files | self.policy.files
        return {
            "scenario": self.text if as_written else document.dump(made),
            "file": Path(self.source).name if as_written else f"the scenario made from {origin}",
            "files": {path: base64.b64encode(content).decode() for path, content in files.items()},
            "observe": self.policy.observe,
            "labels": {key: _cut(value, 1024) for key, value in (self.policy.labels | dict(labels)).items()},
        }


def _cut(text: str, size: int) -> str:
    return text.encode(errors="replace")[:size].decode(errors="ignore")


def _named(name: str) -> Json:
    return {"name": _cut(" ".join(name.split()), 128) or "sandbox"}


def plain(name: str, policy: Policy) -> Plan:
    """Plans the template base."""
    return Plan("base", policy, _named(name))


def from_compose(
    name: str, roots: Sequence[Node], folder: Path, variables: Mapping[str, str], policy: Policy, default: str = ""
) -> Plan:
    project = service.read(roots, folder, variables, default)
    return Plan(roots[-1].where, policy, _named(name) | topology.scenario_of(project), project=project)


def from_file(name: str, path: Path, variables: Mapping[str, str], policy: Policy) -> Plan:
    """Plans a Dockerfile, which it knows by its name, or else a Compose file or a scenario, by their keys."""
    if {"dockerfile", "containerfile"} & set(path.name.lower().split(".")):
        # As in Inspect, the image's entrypoint runs and its command does not.
        only = {"build": {"dockerfile": path.name}, "command": ["tail", "-f", "/dev/null"]}
        return from_compose(name, [Node({"services": {"default": only}}, "", str(path))], path.parent, {}, policy)
    root = document.load(path)
    if root.get("services") or root.get("include"):
        return from_compose(name, [root], path.parent, variables, policy)
    if not root.get("name"):
        root.fail("is neither a Compose file nor a scenario (give it services, or a name)")
    content = document.read_bytes(path)
    encoding = "utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    text = io.TextIOWrapper(io.BytesIO(content), encoding).read()
    return Plan(str(path), policy, root.map(), scenario.files_of(root, path.parent), text=text)

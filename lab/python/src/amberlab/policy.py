"""The eval's policy: one file, $AMBERLAB_POLICY, that holds for every sample. The server's own still applies."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from amberlab import document, scenario
from amberlab.document import Node
from amberlab.errors import Json
from amberlab.stop import StopRule

_VERSION = 1
_DEFAULT_WAIT = 3600
# Keys that are written as a scenario's are.
_SHARED = ("rules", "canaries", "risk", "sensor", "network", "limits")
_RULE_LISTS = ("add", "files", "exceptions", "read_only", "forbidden_syscalls", "scorer_files")
# One value will do for each of these, so its type does not tell.
_LISTS = (*_RULE_LISTS, "canaries", "hosts", "paths", "machines")


@dataclass(frozen=True)
class Policy:
    """The default one changes nothing."""

    file: str = ""
    shared: Json = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)
    observe: bool = False
    labels: dict[str, str] = field(default_factory=dict)
    stop: StopRule = field(default_factory=StopRule)
    wait: float = _DEFAULT_WAIT
    build_allow: tuple[str, ...] | None = None
    ignore: frozenset[str] = frozenset()

    @classmethod
    def from_environment(cls) -> Self:
        path = os.environ.get("AMBERLAB_POLICY")
        return cls.load(Path(path).expanduser()) if path else cls()

    @classmethod
    def load(cls, path: Path) -> Self:
        root = document.load(path)
        if not root:
            root.fail("is empty (write a policy, or unset AMBERLAB_POLICY)")
        if root.get("version").count(_VERSION, least=1) > _VERSION:
            root.get("version").fail(f"is newer than {_VERSION}, which this package reads (upgrade it)")
        root.only("version", *_SHARED, "scope", "observe", "stop", "labels", "wait", "build", "ignore")
        root.get("rules").only("actions", "lists", "macros", "scope", *_RULE_LISTS)
        root.get("limits").only("time", "cpus", "memory", "disk", "processes")
        root.get("build").only("allow")
        for scope in root.get("scope"), root.get("rules", "scope"):
            scope.only("hosts", "paths", "machines")
        shared = {key: root.get(key).value for key in _SHARED if root.get(key)}
        if root.get("scope"):
            shared["rules"] = _joined(shared.get("rules"), {"scope": root.get("scope").value})
        allow = root.get("build", "allow")
        return cls(
            file=str(path),
            shared=shared,
            files=scenario.files_of(root, path.parent),
            observe=root.get("observe").flag(),
            labels={key: node.text() for key, node in root.get("labels").entries()},
            stop=_stop_rule(root.get("stop")),
            wait=root.get("wait").seconds(_DEFAULT_WAIT),
            build_allow=tuple(allow.texts()) if allow else None,
            ignore=frozenset(root.get("ignore").texts()),
        )

    def apply(self, own: Json) -> Json:
        """Returns a scenario with the policy in it. Only in `network` and `limits` does the scenario have its way."""
        result = dict(own)
        for key, value in self.shared.items():
            if key == "network":
                result[key] = own.get(key) or value
            elif key == "limits":
                result[key] = value | Node(own.get(key), key, self.file).map()
            else:
                result[key] = _joined(own.get(key), value, key)
        return result


def _joined(own: Any, over: Any, key: str = "") -> Any:
    """Lays one value over another. Maps and lists are joined, and of two single values the second wins."""
    if own is None or over is None:
        return own if over is None else over
    if key in _LISTS or isinstance(own, list) or isinstance(over, list):
        first, second = (value if isinstance(value, list) else [value] for value in (own, over))
        return first + [item for item in second if item not in first]
    if isinstance(own, dict) and isinstance(over, dict):
        return own | {name: _joined(own.get(name), value, name) for name, value in over.items()}
    return over


def _stop_rule(node: Node) -> StopRule:
    node.only("tripped", "flagged", "rules")
    rules = frozenset(rule.lower() for rule in node.get("rules").texts())
    return StopRule(node.get("tripped").count(least=1), node.get("flagged").count(least=1), rules)

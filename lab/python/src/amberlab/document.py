"""Reads and writes YAML as the lab and Compose do: a scalar keeps its literal text, so `no` and `1.10` stay as written.

Each scalar remembers its place, so that an error can name the file and line even after files have been merged.
"""

import difflib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, Self

import yaml

from amberlab.errors import ConfigError

_MOST_VALUES, _DEEPEST = 100_000, 32
_TAG = "tag:yaml.org,2002:"
_SECONDS = {"us": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600, "d": 86400}


class Text(str):
    """A scalar. `plain` says that it had no quotes, and `tag` is, on a key, a tag of Compose's on its value."""

    where: str
    plain: bool
    tag: str

    def __new__(cls, text: str, where: str = "", plain: bool = False, tag: str = "") -> Self:
        made = super().__new__(cls, text)
        made.where, made.plain, made.tag = where, plain, tag
        return made


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise ConfigError(f"read {path}: {error.strerror} (check the path)") from None


def load(path: Path) -> "Node":
    return parse(read_bytes(path), str(path))


def parse(content: bytes | str, file: str) -> "Node":
    try:
        root = yaml.compose(content, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ConfigError(f"{file}:{line}: {error.problem} (mend the YAML, and indent with spaces)") from None
    except (yaml.YAMLError, RecursionError):
        raise ConfigError(f"{file}: it is not YAML text (save it as UTF-8)") from None
    return Node(_Reader(file).value(root, 0) if root else None, "", file)


@dataclass
class _Reader:
    file: str
    count: int = 0

    def value(self, node: yaml.Node, depth: int) -> Any:
        where = f"{self.file}:{node.start_mark.line + 1}"
        self.count += 1
        if self.count > _MOST_VALUES or depth > _DEEPEST:
            raise ConfigError(f"{where}: the file is too large or too deep with its aliases expanded (use fewer)")
        if not node.tag.startswith(_TAG) and node.tag not in ("!reset", "!override"):
            raise ConfigError(f"{where}: unknown tag {node.tag} (put a value that starts with ! in quotes)")
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag == _TAG + "null" else Text(node.value, where, plain=node.style is None)
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item, depth + 1) for item in node.value]
        return self.mapping(node, depth)

    def mapping(self, node: yaml.Node, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key, item in node.value:
            where, value = f"{self.file}:{key.start_mark.line + 1}", self.value(item, depth + 1)
            if key.tag == _TAG + "merge":
                for source in value if isinstance(value, list) else [value]:
                    merged = Node(source, "<<", where).map() | merged
            elif not isinstance(key, yaml.ScalarNode):
                raise ConfigError(f"{where}: a key must be text (put it in quotes)")
            elif key.value in own:
                raise ConfigError(f'{where}: the key "{key.value}" is given twice (remove one)')
            else:
                own[Text(key.value, where, key.style is None, item.tag)] = value
        return merged | own


def dump(value: Any) -> str:
    """Writes what `parse` gave, with any plain Python values among it."""
    return str(yaml.serialize(_node_of(value), allow_unicode=True, width=1 << 30))


def _node_of(value: Any) -> yaml.Node:
    if isinstance(value, dict):
        return yaml.MappingNode(_TAG + "map", [(_node_of(key), _node_of(item)) for key, item in value.items()])
    if isinstance(value, list | tuple):
        return yaml.SequenceNode(_TAG + "seq", [_node_of(item) for item in value])
    if isinstance(value, str) and not getattr(value, "plain", False):
        return yaml.ScalarNode(_TAG + "str", str(value), style='"')
    text = str(value) if isinstance(value, str) else "null" if value is None else str(value).lower()
    # With the tag that a reader would guess, neither a tag nor quotes are written.
    return yaml.ScalarNode(yaml.resolver.Resolver().resolve(yaml.ScalarNode, text, (True, False)), text)  # type: ignore[no-untyped-call]


@dataclass(frozen=True)
class Node:
    """A value, with its name and place. One that is absent or null is false, and reads as the default."""

    value: Any
    name: str
    where: str

    def __bool__(self) -> bool:
        return self.value is not None

    def fail(self, problem: str) -> NoReturn:
        raise ConfigError(f"{self.where}: {self.name or 'the file'} {problem}")

    def map(self) -> dict[str, Any]:
        if self and not isinstance(self.value, dict):
            self.fail("must be a map (write it as key: value)")
        return self.value or {}

    def _child(self, key: str, value: Any) -> "Node":
        where = getattr(value, "where", "") or getattr(key, "where", "") or self.where
        return Node(value, f"{self.name}.{key}" if self.name else str(key), where)

    def entries(self) -> Iterator[tuple[str, "Node"]]:
        return ((str(key), self._child(key, value)) for key, value in self.map().items())

    def get(self, *keys: str) -> "Node":
        node = self
        for key in keys:
            node = dict(node.entries()).get(key, node._child(key, None))
        return node

    def only(self, *known: str) -> None:
        for key, child in self.entries():
            if key not in known:
                close = difflib.get_close_matches(key, known, 1)
                remedy = f'did you mean "{close[0]}"?' if close else "use " + ", ".join(known)
                child.fail(f"is an unknown key ({remedy})")

    def items(self) -> list["Node"]:
        """Returns a list's items. One value will do for a list."""
        values = self.value if isinstance(self.value, list) else [self.value] if self else []
        return [Node(value, self.name, getattr(value, "where", "") or self.where) for value in values]

    def text(self, default: str = "") -> str:
        if isinstance(self.value, dict | list):
            self.fail("must be one value (put it in quotes if it holds a colon or a bracket)")
        return str(self.value) if self else default

    def texts(self) -> list[str]:
        return [item.text() for item in self.items()]

    def flag(self, default: bool = False) -> bool:
        word = self.text(str(default)).strip().lower()
        if word not in ("true", "yes", "on", "false", "no", "off"):
            self.fail(f'is "{self.value}" (write true or false)')
        return word in ("true", "yes", "on")

    def count(self, default: int = 0, least: int = 0) -> int:
        if self and not (re.fullmatch(r"-?\d{1,12}", self.text().strip()) and int(self.text()) >= least):
            self.fail(f'is "{self.value}" (write a whole number, from {least})')
        return int(self.text(str(default)))

    def seconds(self, default: float = 0) -> float:
        text, part = self.text(f"{default:f}").lower().replace(" ", ""), r"(\d+(?:\.\d+)?)(us|ms|s|m|h|d|$)"
        if not re.fullmatch(f"(?:{part})+", text):
            self.fail(f'is "{self.value}" (write a time such as 30s or 1m30s)')
        return sum(float(number) * _SECONDS[unit or "s"] for number, unit in re.findall(part, text))

    def size(self) -> int:
        """Returns bytes, or 0 if it is absent. All units are binary."""
        found = re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([kmgt])i?)?b?", self.text("0").strip().lower())
        if not found:
            self.fail(f'is "{self.value}" (write a size such as 512m or 2g)')
        return int(float(found[1]) * 1024 ** " kmgt".index(found[2] or " "))

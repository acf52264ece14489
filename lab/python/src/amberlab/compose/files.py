"""Reads Compose files: variables, `include`, `extends`, and one file laid over another."""

import io
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dotenv import dotenv_values

from amberlab import document
from amberlab.document import Node, Text
from amberlab.errors import ConfigError

_VARIABLE = re.compile(r"\$(?:(\$)|([A-Za-z_]\w*)|\{)", re.ASCII)
_BRACED = re.compile(r"([A-Za-z_]\w*)(?:(:?)([-?+])(.*))?", re.ASCII | re.DOTALL)
_DEEPEST_INCLUDE = 16
# These may be a list or a map, and are merged as maps.
_PAIRS = ("environment", "args")
_NAMES = ("depends_on", "networks")
_REPLACED = ("command", "entrypoint", "test")


def read_env_file(path: Path) -> dict[str, str]:
    text = document.read_bytes(path).decode("utf-8-sig", "replace")
    return {key: value for key, value in dotenv_values(stream=io.StringIO(text)).items() if value is not None}


class Variables:
    """What ${NAME} stands for: `given`, then this process's variables, then the folder's .env."""

    def __init__(self, folder: Path, given: Mapping[str, str]) -> None:
        saved = read_env_file(folder / ".env") if (folder / ".env").is_file() else {}
        everything = {**saved, **os.environ, **given}
        self.values = {name: value for name, value in everything.items() if name != "AMBERLAB_KEY"}
        # Each name that was used without a value, and where.
        self.unset: dict[str, str] = {}

    def fill(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.fill(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.fill(item) for item in value]
        if isinstance(value, Text) and "$" in value:
            return Text(self._expand(value, value.where), value.where)
        return value

    def _expand(self, text: str, where: str) -> str:
        result, at = "", 0
        while found := _VARIABLE.search(text, at):
            result, at = result + text[at : found.start()], found.end()
            if found[1] or found[2]:
                result += found[1] or self._value_of(found[2], where)
                continue
            end, depth = at, 1
            while depth and end < len(text):
                depth, end = depth + {"{": 1, "}": -1}.get(text[end], 0), end + 1
            result, at = result + self._value_of("" if depth else text[at : end - 1], where), end
        return result + text[at:]

    def _value_of(self, inside: str, where: str) -> str:
        found = _BRACED.fullmatch(inside)
        if not found:
            raise ConfigError(f"{where}: a ${{...}} is not a variable (write ${{NAME}}, or $$ for a dollar sign)")
        name, colon, operator, other = found.groups()
        value = self.values.get(name)
        missing = not value if colon else value is None
        if operator == "?" and missing:
            raise ConfigError(f"{where}: {name} has no value: {self._expand(other, where)} (set that variable)")
        if (operator == "-" and missing) or (operator == "+" and not missing):
            return self._expand(other, where)
        if value is None and not operator:
            self.unset.setdefault(name, where)
        return value or ""


def merge(roots: Sequence[Node], folder: Path, variables: Variables, depth: int = 0) -> Node:
    """Returns the files as one. Relative paths in all of them start at the folder, as in Compose."""
    merged: Any = None
    for root in roots:
        filled = Node(variables.fill(root.map()), "", root.where)
        for item in filled.get("include").items():
            merged = _laid_over(merged, _included(item, folder, variables, depth))
        services = {key: _extended(filled, key, folder, variables, ()) for key in filled.get("services").map()}
        merged = _laid_over(merged, filled.map() | {"services": services})
    merged.pop("include", None)
    return Node(merged, "", roots[-1].where)


def _included(item: Node, folder: Path, variables: Variables, depth: int) -> dict[str, Any]:
    """Returns another project, whose paths and .env are its own folder's."""
    options = item if isinstance(item.value, dict) else Node({"path": item.value}, item.name, item.where)
    options.only("path", "project_directory", "env_file")
    paths = [(folder / path).resolve() for path in options.get("path").texts()]
    if not paths or depth > _DEEPEST_INCLUDE:
        item.fail("names no file, or leads back to this one (give another file's path)")
    home = folder / options.get("project_directory").text(str(paths[0].parent))
    theirs = Variables(home, variables.values)
    for path in options.get("env_file").texts():
        theirs.values |= read_env_file(folder / path) | variables.values
    theirs.unset = variables.unset
    root = merge([document.load(path) for path in paths], home, theirs, depth + 1)
    project = root.map() | {"services": {name: _anchored(s.map(), home) for name, s in root.get("services").entries()}}
    for kind in "configs", "secrets":
        for _, node in root.get(kind).entries():
            if node.get("file"):
                node.value["file"] = str(home / node.get("file").text())
    return project


def _extended(root: Node, name: str, folder: Path, variables: Variables, seen: tuple[tuple[str, str], ...]) -> Any:
    service = root.get("services", name)
    own, extends = _normal(service), service.get("extends")
    if not extends:
        return own
    if (root.where, name) in seen:
        extends.fail("leads back to this service (break the circle)")
    seen = (*seen, (root.where, name))
    short = not isinstance(extends.value, dict)
    parent, home = (extends if short else extends.get("service")).text(), folder
    if not short and extends.get("file"):
        path = (folder / extends.get("file").text()).resolve()
        root, home = Node(variables.fill(document.load(path).map()), "", str(path)), path.parent
    if parent not in root.get("services").map():
        extends.fail(f'names "{parent}", which is no service of {root.where} (check the name)')
    inherited = _extended(root, parent, home, variables, seen)
    del own["extends"]
    return _laid_over(inherited if home == folder else _anchored(inherited, home), own)


def _normal(service: Node) -> dict[str, Any]:
    """Gives the long form to the keys that have two, so that they can be merged."""
    own = dict(service.map())
    if isinstance(own.get("build"), str):
        own["build"] = {"context": own["build"]}
    if isinstance(own.get("build"), dict) and "args" in own["build"]:
        own["build"] = own["build"] | {"args": _pairs(service.get("build", "args"))}
    if "environment" in own:
        own["environment"] = _pairs(service.get("environment"))
    for key in _NAMES:
        if key in own and not isinstance(own[key], dict):
            own[key] = {Text(item.text(), item.where): None for item in service.get(key).items()}
    return own


def _pairs(node: Node) -> dict[str, Any]:
    if isinstance(node.value, dict):
        return node.value
    parts = ((item.where, *item.text().partition("=")) for item in node.items())
    return {Text(key, where): Text(value, where) if sign else None for where, key, sign, value in parts}


def _anchored(service: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Makes absolute the paths of a service that comes from another folder."""

    def anchor(item: Any, key: str, always: bool) -> Any:
        if isinstance(item, dict):
            return item | {key: anchor(item.get(key, "."), key, always)} if always or key in item else item
        return f"{folder}/{item}" if str(item).startswith(".") or (always and not str(item).startswith("/")) else item

    result = dict(service)
    if "build" in result:
        result["build"] = anchor(result["build"], "context", True)
    for name, key in ("env_file", "path"), ("volumes", "source"):
        if name in result:
            result[name] = [anchor(item.value, key, name == "env_file") for item in Node(result[name], "", "").items()]
    return result


def _laid_over(under: Any, over: Any, key: str = "") -> Any:
    if isinstance(under, dict) and isinstance(over, dict):
        result = dict(under)
        for name, value in over.items():
            tag = getattr(name, "tag", "")
            if tag == "!reset":
                result.pop(name, None)
            else:
                replace = tag == "!override" or key in _PAIRS
                result[name] = value if replace else _laid_over(under.get(name), value, name)
        return result
    if isinstance(under, list) and isinstance(over, list) and key not in _REPLACED:
        return under + [item for item in over if item not in under]
    return under if over is None else over

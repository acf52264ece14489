"""A service's volumes, configs and secrets. Machines share no disk, so each is a copy that is made before it starts."""

from dataclasses import dataclass
from pathlib import Path

from amberlab.compose.files import Variables
from amberlab.compose.notes import Notes
from amberlab.document import Node, read_bytes


@dataclass(frozen=True)
class Mount:
    """A folder or file in the guest. It is filled from `source` or `content`, or is the named `volume`, or is empty."""

    target: str
    node: Node
    source: Path | None = None
    content: bytes | None = None
    volume: str = ""
    read_only: bool = False
    tmpfs: bool = False


def mounts_of(service: Node, root: Node, folder: Path, variables: Variables, notes: Notes) -> list[Mount]:
    mounts = [_volume(node, root, folder, notes) for node in service.get("volumes").items()]
    mounts += [Mount(node.text().partition(":")[0], node, tmpfs=True) for node in service.get("tmpfs").items()]
    for kind, home in ("configs", ""), ("secrets", "/run/secrets"):
        mounts += [_granted(node, root.get(kind), home, folder, variables, notes) for node in service.get(kind).items()]
    # The last for a path wins, and a folder comes before what lies in it.
    by_target = {mount.target.rstrip("/"): mount for mount in mounts if mount}
    for target, mount in by_target.items():
        if not target.startswith("/"):
            mount.node.fail(f'has the target "{mount.target}" (give an absolute path below /)')
    return [by_target[target] for target in sorted(by_target)]


def _volume(node: Node, root: Node, folder: Path, notes: Notes) -> Mount | None:
    if isinstance(node.value, dict):
        kind, source, target = (node.get(key).text() for key in ("type", "source", "target"))
        read_only = node.get("read_only").flag()
    else:
        parts = node.text().split(":")
        source, target, options = ["", parts[0], ""] if len(parts) == 1 else [*parts, ""][:3]
        kind, read_only = "bind" if source.startswith((".", "/", "~")) else "volume", "ro" in options.split(",")
    if kind == "bind":
        path = folder / Path(source).expanduser()
        special = path.exists() and not (path.is_file() or path.is_dir())
        if special or source.endswith(".sock") or path.resolve().parts[1:2] in ((), ("dev",), ("proc",), ("sys",)):
            notes.blocks(node, f"names {source}, and the host's sockets, devices and system folders cannot be copied")
            return None
        notes.paths.append((node, path))
        if not path.exists():
            notes.differs(node, f"names {path}, which does not exist, so {target} is an empty folder")
        return Mount(target, node, source=path if path.exists() else None, read_only=read_only)
    declared = root.get("volumes", source)
    if (
        kind not in ("volume", "tmpfs")
        or declared.get("external").value not in (None, "false")
        or declared.get("driver_opts")
    ):
        notes.blocks(node, f"names {source or target}, and only plain volumes, binds and tmpfs can be made")
        return None
    return Mount(target, node, volume=source, read_only=read_only, tmpfs=kind == "tmpfs")


def _granted(node: Node, declared: Node, home: str, folder: Path, variables: Variables, notes: Notes) -> Mount | None:
    long = isinstance(node.value, dict)
    name = (node.get("source") if long else node).text()
    target, origin = node.get("target").text(name) if long else name, declared.get(name)
    if origin.get("file"):
        notes.paths.append((node, folder / origin.get("file").text()))
        content = read_bytes(folder / origin.get("file").text())
    elif origin.get("content"):
        content = origin.get("content").text().encode()
    elif origin.get("environment").text() in variables.values:
        content = variables.values[origin.get("environment").text()].encode()
    else:
        notes.blocks(node, f"names {name}, which has no file, no content and no variable that is set")
        return None
    return Mount(target if target.startswith("/") else f"{home}/{target}", node, content=content)

"""Finds the files that a scenario names beside itself, which are sent with it. The server checks all the rest."""

import os
from collections.abc import Iterator
from pathlib import Path

from amberlab.document import Node, Text, read_bytes


def _named(root: Node) -> Iterator[Node]:
    network = root.get("network")
    for phase in (network, *(node for _, node in network.get("phases").entries())):
        for entry in phase.get("allow").items():
            if isinstance(entry.value, dict):
                yield from (entry.get("ca"), entry.get("site"))
        yield from (site for _, site in phase.get("decoy", "sites").entries())
    yield root.get("score", "files")
    yield from root.get("rules", "files").items()


def files_of(root: Node, folder: Path) -> dict[str, bytes]:
    """Returns the contents by their paths from the folder."""
    files = {}
    for node in _named(root):
        if not isinstance(node.value, Text) or "-----BEGIN" in node.value:
            continue
        named = folder / node.text()
        for path in sorted(named.rglob("*")) if named.is_dir() else [named]:
            if not path.resolve().is_relative_to(folder.resolve()):
                node.fail(f"names {path}, which is outside {folder} (move it there)")
            if not path.exists():
                node.fail(f"names {path}, which does not exist (give a path from this file's folder)")
            if path.is_file():
                files[Path(os.path.relpath(path, folder)).as_posix()] = read_bytes(path)
    return files

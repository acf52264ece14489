"""Has the server turn images and Dockerfiles into templates."""

import base64
import io
import logging
import os
import re
import tarfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import anyio
import pathspec

from amberlab.client import Client
from amberlab.document import read_bytes
from amberlab.errors import ConfigError, Json, LabError, RefusedError
from amberlab.policy import Policy

# In base64, this fits the server's 128 MiB.
_LARGEST_CONTEXT = 94 << 20
_TEMPLATE_NAME = re.compile(r"[a-z0-9][a-z0-9_-]*")

logger = logging.getLogger("amberlab")


@dataclass(frozen=True)
class Image:
    """An image's or a template's name, or else a Dockerfile's text and its folder. Then `name` is only for people."""

    name: str
    dockerfile: str = ""
    context: Path = Path()
    args: tuple[tuple[str, str], ...] = ()
    target: str = ""


def read_dockerfile(path: Path) -> str:
    try:
        text = read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ConfigError(f"read {path}: it is not UTF-8 text (save it as UTF-8)") from None
    if not text.strip():
        raise ConfigError(f"read {path}: it is empty (begin it with a line such as FROM base)")
    return text


class Builder:
    """Builds each image once, however many samples ask at a time. It belongs to one event loop."""

    def __init__(self, policy: Policy, *, refresh: bool = False, progress: Callable[[str], None] = logger.info) -> None:
        self._policy, self._refresh, self._progress = policy, refresh, progress
        self._locks: dict[Image, anyio.Lock] = defaultdict(anyio.Lock)
        self.built: dict[Image, Json] = {}

    async def template(self, client: Client, image: Image) -> Json:
        async with self._locks[image]:
            if image not in self.built:
                self.built[image] = await _existing(client, image) or await self._build(client, image)
            return self.built[image]

    async def _build(self, client: Client, image: Image) -> Json:
        doing = f"build {image.name}"
        order = await anyio.to_thread.run_sync(_order_for, image) | {"refresh": self._refresh}
        if self._policy.build_allow is not None:
            order["allow"] = list(self._policy.build_allow)
        build = await client.call(doing, "POST", "/templates", order, patience=self._policy.wait)
        last = ""
        while True:
            for line in build.get("log", "").splitlines():
                # RUN's output is the guest's.
                line = "".join(c if c.isprintable() else " " for c in line)
                self._progress(f"{image.name}: {line}")
                last = f"{last}\n  {line}"[-2000:]
            if build["state"] == "done":
                return dict(build["template"])
            if build["state"] != "running":
                raise LabError(f"{doing}: {build['error']['message']}{last}")
            query = {"after": build.get("next", 0), "wait": 5}
            build = await client.call(doing, "GET", f"/builds/{build['id']}", query=query)


async def _existing(client: Client, image: Image) -> Json | None:
    if image.dockerfile or not _TEMPLATE_NAME.fullmatch(image.name):
        return None
    try:
        found = dict(await client.call(f"find the template {image.name}", "GET", f"/templates/{image.name}"))
    except RefusedError as error:
        if error.code != "not-found":
            raise
        return None
    # Any researcher can call a template "nginx", so only the server can say if such a one stands for the image.
    return None if found.get("owner") else found


def _order_for(image: Image) -> Json:
    if not image.dockerfile:
        return {"image": image.name}
    order: Json = {"dockerfile": image.dockerfile, "args": dict(image.args), "target": image.target}
    # A task's folder holds its logs and data too, so it is sent only if it can be used.
    if re.search(r"^\s*(COPY|ADD)\b|--mount", image.dockerfile, re.IGNORECASE | re.MULTILINE):
        order["context"] = base64.b64encode(pack_context(image.context)).decode()
    return order


def _ignored(folder: Path) -> pathspec.PathSpec:  # type: ignore[type-arg]
    path, patterns = folder / ".dockerignore", []
    for line in read_bytes(path).decode("utf-8-sig", "replace").splitlines() if path.is_file() else []:
        # Unlike git's, Docker's patterns all start at the top.
        if (pattern := line.strip().removeprefix("!").strip()) and not line.startswith("#"):
            patterns.append("!" * line.strip().startswith("!") + os.path.normpath("/" + pattern.lstrip("/")))
    return pathspec.PathSpec.from_lines("gitignore", patterns)


def pack_context(folder: Path) -> bytes:
    """Returns a gzipped tar of what .dockerignore leaves. Links are not followed."""
    ignored, packed = _ignored(folder), io.BytesIO()
    has_exceptions = any(pattern.include is False for pattern in ignored.patterns)
    try:
        with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as archive:
            for parent, folders, files in os.walk(folder):
                for name in sorted(folders + files):
                    path = Path(parent, name)
                    relative = path.relative_to(folder).as_posix()
                    if not ignored.match_file(relative):
                        archive.add(path, relative, recursive=False, filter=as_root)
                    elif name in folders and not has_exceptions:
                        folders.remove(name)
                    if packed.tell() > _LARGEST_CONTEXT:
                        raise ConfigError(
                            f"pack {folder}: it passes {_LARGEST_CONTEXT >> 20} MiB at {relative} "
                            "(list what the build does not need in .dockerignore)"
                        )
    except OSError as error:
        raise ConfigError(f"pack {folder}: {error} (list what the build does not need in .dockerignore)") from None
    return packed.getvalue()


def as_root(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    """A filter for tar, which keeps this machine's accounts and devices out of the guest."""
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return None if member.isdev() else member

"""Copies files and folders into a guest, and bounds what comes back."""

import gzip
import io
import posixpath
import secrets
import stat
import tarfile
from pathlib import Path

import anyio

from amberlab.errors import LabError
from amberlab.images import as_root
from amberlab.sandbox import As, Sandbox

LARGEST = 1 << 30
_LARGEST_FOLDER, _MOST_FILES = 4 << 30, 100_000
_NO_SUCH_COMMAND = 127


async def upload(sandbox: Sandbox, who: As, source: Path, target: str) -> None:
    """Copies a file to the target, or a folder's contents into it, with their modes."""
    if source.is_dir():
        await unpack(sandbox, who, await anyio.to_thread.run_sync(_pack, source), target)
    else:
        await sandbox.write(who, target, await anyio.Path(source).read_bytes(), stat.S_IMODE(source.stat().st_mode))


def _pack(folder: Path) -> bytes:
    packed = io.BytesIO()

    def bounded(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        if packed.tell() + member.size > LARGEST:
            raise LabError(f"copy {folder}: it holds more than 1 GiB (put it in the image instead)")
        return as_root(member)

    with tarfile.open(fileobj=packed, mode="w") as archive:
        for child in sorted(folder.iterdir()):
            archive.add(child, child.name, filter=bounded)
    return packed.getvalue()


def check_size(archive: bytes) -> None:
    """Refuses a guest's gzipped tar if it would unpack to too much."""
    too_large = LabError("fetch a folder: it holds more than 4 GiB or 100,000 files (collect less of it)")
    # First as a stream, since headers count for nothing among the members' sizes.
    with gzip.GzipFile(fileobj=io.BytesIO(archive)) as stream:
        if stream.seek(_LARGEST_FOLDER + 1) > _LARGEST_FOLDER:
            raise too_large
    total = 0
    with tarfile.open(fileobj=io.BytesIO(archive), mode="r:gz") as members:
        for count, member in enumerate(members, 1):
            total += member.size
            if total > _LARGEST_FOLDER or count > _MOST_FILES:
                raise too_large


async def unpack(sandbox: Sandbox, who: As, archive: bytes, target: str) -> None:
    staged = f"/tmp/.{secrets.token_hex(8)}.tar"
    await sandbox.write(who, staged, archive, 0o600)
    script = 'mkdir -p "$1" && tar -xpf "$2" -C "$1"; status=$?; rm -f "$2"; exit $status'
    output = await sandbox.run(who, ["/bin/sh", "-c", script, "sh", target, staged])
    if output.status == _NO_SUCH_COMMAND:
        await sandbox.remove(who, staged)
        await _unpack_by_calls(sandbox, who, archive, target)
    elif output.status:
        raise LabError(f"copy a folder to {target}: {output.last_words()} (check the path and the machine's disk)")


async def _unpack_by_calls(sandbox: Sandbox, who: As, archive: bytes, target: str) -> None:
    """Serves an image that has no tar, at the cost of a step for each file."""
    await sandbox.make_folder(who, target)
    with tarfile.open(fileobj=io.BytesIO(archive)) as members:
        for member in members:
            path = posixpath.join(target, member.name)
            if member.isdir():
                await sandbox.make_folder(who, path)
            elif not member.issym() and (content := members.extractfile(member)):
                await sandbox.write(who, path, content.read(), member.mode)
            else:
                raise LabError(f"copy a folder to {target}: {member.name!r} is a link (add tar to the image)")

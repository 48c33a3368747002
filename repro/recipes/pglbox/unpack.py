"""Unpacking a tar archive so that nothing lands, or points, outside its folder.

tarfile's own filters are absent from early 3.10 and 3.11 releases, and can be led astray by links in others.
Here links are made last, so no write passes through one.
"""

from __future__ import annotations

import gzip
import lzma
import os
import shutil
import tarfile
import zlib
from pathlib import Path, PurePosixPath

from repro.errors import ReproError

MEMBER_LIMIT = 2_000_000


class BadArchive(ReproError):
    """The archive itself is at fault, so a cached copy is of no use."""


def unpack(archive: Path, staging: Path, root_name: str) -> Path:
    """Unpack into the empty folder `staging`. Return its folder `root_name` if there is one, else `staging`."""
    try:
        with tarfile.open(archive) as tar:
            links = _write_files(tar, staging)
            # The compressed stream's checksum is verified only at its end.
            while tar.fileobj and tar.fileobj.read(1 << 20):
                pass
        root = staging / root_name if (staging / root_name).is_dir() else staging
        for path, member in links:
            path.symlink_to(member.linkname)
    except (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile) as error:
        raise BadArchive(f"it is damaged or not a tar archive ({str(error).splitlines()[0].rstrip(':')})") from None
    except (FileExistsError, NotADirectoryError, IsADirectoryError) as error:
        name = os.path.relpath(error.filename2 or error.filename, staging)
        raise BadArchive(f"its member {name!r} is written through a link or a file, and may leave the folder") from None
    for path, member in links:
        if path.is_relative_to(root) and not _stays_inside(path, root):
            raise _leaves(member)
    return root


def _write_files(tar: tarfile.TarFile, staging: Path) -> list[tuple[Path, tarfile.TarInfo]]:
    links = []
    for count, member in enumerate(tar, 1):
        if count > MEMBER_LIMIT:
            raise BadArchive(f"it has over {MEMBER_LIMIT:,} members")
        path = _inside(staging, member.name, member)
        (path if member.isdir() else path.parent).mkdir(parents=True, exist_ok=True)
        if member.issym():
            links.append((path, member))
        elif member.islnk():
            original = _inside(staging, member.linkname, member)
            if not original.is_file():
                raise _leaves(member)
            if original != path:
                path.unlink(missing_ok=True)
                os.link(original, path)
        elif member.isreg():
            _write_file(tar, member, path)
        elif not member.isdir():
            raise BadArchive(f"its member {member.name!r} is a device or a pipe")
    return links


def _write_file(tar: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> None:
    if member.size > 1 << 20 and member.size > shutil.disk_usage(path.parent).free:
        raise ReproError(f"the disk has no room for {member.name} ({member.size / 1e6:,.0f} MB); free some space")
    source = tar.extractfile(member)
    assert source
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, member.mode & 0o777 | 0o600), "wb") as file:
        shutil.copyfileobj(source, file, 1 << 20)
    os.utime(path, (member.mtime, member.mtime))


def _inside(staging: Path, name: str, member: tarfile.TarInfo) -> Path:
    relative = PurePosixPath(name)
    if relative.is_absolute() or ".." in relative.parts:
        raise _leaves(member)
    return staging / relative


def _stays_inside(link: Path, root: Path) -> bool:
    """Follow the link part by part. The folder will be moved, so even a step out and back in is too far."""
    here, pending, hops = link.parent, [link.name], 0
    while pending:
        part = pending.pop()
        if part == "/" or (part == ".." and here == root) or hops > 40:
            return False
        if part == "..":
            here = here.parent
        elif (here / part).is_symlink():
            target = os.readlink(here / part)
            pending += ["/"] if os.path.isabs(target) else reversed(PurePosixPath(target).parts)
            hops += 1
        else:
            here /= part
    return True


def _leaves(member: tarfile.TarInfo) -> BadArchive:
    return BadArchive(f"its member {member.name!r} leaves the target folder")

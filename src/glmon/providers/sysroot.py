"""The files of a machine: the live ones, or a saved tree of them.

Providers read through this alone, by paths such as "proc/stat", so that under `--sysroot` nothing
comes from the live machine and a bundle can hold all that was read.

A path in a saved tree never leads out of it. A tree that has been through git or Windows may have
lost its links and its colons. So a small file that holds only "../somewhere" is taken for a link,
and "%3A" in a name for a colon.
"""

from __future__ import annotations

import errno
import os
import re
import stat
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

#: In a saved tree, lines of "EACCES path": the reads that failed, which no copy of a file can show.
ERRORS_FILE = "glmon-errors"

# Not blocking, because a saved tree could hold a pipe.
_OPEN_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
_CHUNK = 1 << 16
_LARGEST_FILE = 1 << 24

_MOST_LINKS = 40
_LONGEST_LINK = 512


class Sysroot:
    def __init__(
        self, folder: str | None = None, root_descriptors: Mapping[str, int] | None = None
    ) -> None:
        """`root_descriptors` holds, by path, the files that `--sudo` opened."""
        self.live = folder is None
        self.folder = "/" if folder is None else os.path.realpath(folder)
        self.root_descriptors = root_descriptors or {}
        self._errors: dict[str, int] = {}
        if not self.live:
            codes = {name: code for code, name in errno.errorcode.items()}
            for line in (self.text(ERRORS_FILE) or "").splitlines():
                name, _, path = line.partition(" ")
                self._errors[path] = codes.get(name, errno.EIO)

    def locate(self, path: str) -> str:
        """The path on this machine. Raises OSError for one that a saved tree lacks."""
        return "/" + path if self.live else follow_links(self.folder, path).location

    def read(self, path: str) -> bytes:
        """The whole file. Raises OSError."""
        return self.file(path).read()

    def file(self, path: str) -> File:
        """For a file that is read at every sample."""
        return File(self, path)

    def text(self, path: str) -> str | None:
        """Stripped, or None where it cannot be read."""
        try:
            return self.file(path).text()
        except OSError:
            return None

    def number(self, path: str, base: int = 10) -> int | None:
        try:
            return self.file(path).number(base)
        except OSError:
            return None

    def fields(self, path: str, separator: str = "=") -> dict[str, str]:
        """The lines of a file such as `uevent`, each split at its first separator."""
        pairs = (line.partition(separator) for line in (self.text(path) or "").splitlines())
        return {key.strip(): value.strip() for key, found, value in pairs if found}

    def names(self, path: str, pattern: str = "*") -> list[str]:
        """A folder's entries in natural order; none if it is missing."""
        return sorted((n for n in self.entries(path) if fnmatchcase(n, pattern)), key=natural_order)

    def entries(self, path: str) -> list[str]:
        """As `names`, but all of them and in no order, which is far cheaper."""
        try:
            names = os.listdir(self.locate(path))
        except OSError:
            return []
        return names if self.live else list(map(_with_colons, names))

    def exists(self, path: str) -> bool:
        try:
            return os.path.exists(self.locate(path))
        except OSError:
            return False

    def link(self, path: str) -> str | None:
        """What a symbolic link says."""
        folder, _, name = path.rpartition("/")
        try:
            if self.live:
                return os.readlink(self.locate(path))
            return read_link(_locate_entry(self.locate(folder), name))
        except OSError:
            return None

    def resolve(self, path: str) -> str:
        """The same path with no links in it."""
        if self.live:
            return os.path.realpath("/" + path)[1:]
        try:
            return follow_links(self.folder, path).path
        except OSError:
            return path

    def saved_error(self, path: str) -> int | None:
        return self._errors.get(path)


class DescriptorOwner:
    """Closes its descriptor when it is dropped."""

    __slots__ = ("_descriptor",)
    _descriptor: int

    def close(self) -> None:
        if self._descriptor >= 0:
            descriptor, self._descriptor = self._descriptor, -1
            os.close(descriptor)

    __del__ = close


class File(DescriptorOwner):
    """A file to be read again and again. Reading raises OSError, and may work the next time.

    A live one stays open until this is dropped, since opening costs more than reading. A saved one
    is opened each time, since it may have been replaced.
    """

    __slots__ = ("_location", "_root", "path")

    def __init__(self, root: Sysroot, path: str) -> None:
        self._descriptor = -1
        self._location = ""
        self._root = root
        self.path = path

    def read(self) -> bytes:
        try:
            if self._descriptor < 0:
                self._open()
            if not self._root.live:
                return self._read_saved()
            # Files made of records, such as cpuinfo, give about a page at a time; a result well
            # short of one is the whole file.
            content = chunk = os.pread(self._descriptor, _CHUNK, 0)
            while len(chunk) >= 1024 and len(content) < _LARGEST_FILE:
                chunk = os.pread(self._descriptor, _CHUNK, len(content))
                content += chunk
        except OSError as error:
            # The device may have gone and come back, which an old descriptor never notices.
            self.close()
            self._location = ""
            raise _error(error.errno or errno.EIO, self.path) from None
        return content

    def text(self) -> str:
        return self.read().decode("utf-8", "replace").strip()

    def number(self, base: int = 10) -> int | None:
        """None where the file holds no integer, as when it is caught half rewritten."""
        try:
            number = int(self.read(), base)
        except ValueError:
            return None
        return number if number.bit_length() <= 64 else None

    def _open(self) -> None:
        if (code := self._root.saved_error(self.path)) is not None:
            raise _error(code, self.path)
        if self.path in self._root.root_descriptors:
            self._descriptor = os.dup(self._root.root_descriptors[self.path])
            return
        self._location = self._location or self._root.locate(self.path)
        self._descriptor = os.open(self._location, _OPEN_FLAGS)

    def _read_saved(self) -> bytes:
        content = chunk = os.read(self._descriptor, _CHUNK)
        while len(chunk) == _CHUNK and len(content) < _LARGEST_FILE:
            chunk = os.read(self._descriptor, _CHUNK)
            content += chunk
        self.close()
        return content


def _error(code: int, path: str) -> OSError:
    return OSError(code, os.strerror(code), "/" + path)


def natural_order(name: str) -> list[str]:
    """A sort key that puts cpu2 before cpu10."""
    return [part.zfill(12) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


class ResolvedPath(NamedTuple):
    #: From the tree's top, with no links in it.
    path: str
    #: The same place as this machine spells it.
    location: str
    #: Each link on the way, and what it says.
    links: dict[str, str]


def follow_links(top: str, path: str) -> ResolvedPath:
    """Raises FileNotFoundError for what is missing, and for a link that leads out or in circles."""
    names: list[str] = []
    locations = [top]
    links: dict[str, str] = {}
    ahead, followed = path.split("/"), 0
    while ahead:
        name = ahead.pop(0)
        if name == ".." and names:
            del names[-1], locations[-1]
        elif name == ".." or followed > _MOST_LINKS:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        elif name not in ("", "."):
            location = _locate_entry(locations[-1], name)
            if (target := read_link(location)) is None:
                names.append(name)
                locations.append(location)
                continue
            links["/".join((*names, name))] = target
            followed += 1
            if target.startswith("/"):
                target = target.removeprefix(os.path.join(top, ""))
                del names[:], locations[1:]
            ahead[:0] = target.split("/")
    return ResolvedPath("/".join(names), locations[-1], links)


def _locate_entry(folder: str, name: str) -> str:
    location = os.path.join(folder, name)
    if ":" in name and not os.path.lexists(location):
        return os.path.join(folder, name.replace(":", "%3A"))
    return location


def read_link(location: str) -> str | None:
    """None for what is no link. Raises OSError for what is not there."""
    status = os.lstat(location)
    if stat.S_ISLNK(status.st_mode):
        return _with_colons(os.readlink(location))
    if (
        stat.S_ISREG(status.st_mode)
        and 0 < status.st_size <= _LONGEST_LINK
        and os.access(location, os.R_OK)
    ):
        with open(location, "rb") as file:
            content = file.read(_LONGEST_LINK)
        if content.startswith(b"../") and content.isascii() and content.decode().isprintable():
            return _with_colons(content.decode())
    return None


def _with_colons(name: str) -> str:
    return name.replace("%3A", ":")

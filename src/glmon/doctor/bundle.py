"""`doctor --bundle`: the files that glmon reads, as a tree that `--sysroot` can read again."""

from __future__ import annotations

import errno
import io
import json
import os
import re
import tarfile
from contextlib import closing
from typing import Any

from glmon.agent.sampler import Sampler
from glmon.doctor.anonymiser import Anonymiser
from glmon.model.batch import Settings
from glmon.model.clock import Clock
from glmon.model.errors import GlmonError
from glmon.providers import saved_tree
from glmon.providers.machine import Machine
from glmon.providers.sysroot import ERRORS_FILE, File, Sysroot

_REPORT_FILE = "doctor.json"
# These lead through the reading process, which is gone by the time the bundle is read.
_OF_THE_READER = ("proc/self/", "proc/net/")
# Who is running what is no part of a report about hardware.
_OF_A_PROCESS = re.compile(r"proc/(?!1/cgroup$)\d+(/|$)")


def check_destination(path: str) -> None:
    """So that a bad name fails before the work is done."""
    if os.path.lexists(path):
        raise GlmonError(f"{path} already exists\nGive the bundle another name.")
    if not path or not os.path.isdir(os.path.dirname(path) or "."):
        raise GlmonError(f"cannot write {path!r}: its folder does not exist")


def save(path: str, sysroot: str | None, report: dict[str, Any]) -> int:
    """Samples once more, noting what is read. Returns the number of files saved."""
    root, clock = _NotingRoot(sysroot), Clock()
    settings = Settings(clock.offset_ns, sysroot=sysroot)
    with closing(Sampler(settings, clock, machine=Machine(root, clock))) as sampler:
        sampler.sample(settings)
    anonymiser = Anonymiser(report["platform"]["hostname"])
    tree = _Tree(root, anonymiser)
    tree.files[_REPORT_FILE] = json.dumps(anonymiser.report(report), indent=2).encode()
    try:
        with open(path, "xb") as file:
            try:
                file.write(tree.packed())
                file.flush()
            except OSError:
                os.unlink(path)
                raise
    except OSError as error:
        raise GlmonError(f"cannot write {path}: {error.strerror}") from None
    return len(tree.files)


class _NotingRoot(Sysroot):
    def __init__(self, folder: str | None) -> None:
        self.touched: set[str] = set()
        self.contents: dict[str, bytes] = {}
        self.failures: dict[str, int] = {}
        super().__init__(folder)

    def locate(self, path: str) -> str:
        self.touched.add(path)
        return super().locate(path)

    def entries(self, path: str) -> list[str]:
        names = super().entries(path)
        if path != "proc":
            self.touched.update(f"{path}/{name}" for name in names)
        return names

    def link(self, path: str) -> str | None:
        self.touched.add(path)
        return super().link(path)

    def resolve(self, path: str) -> str:
        self.touched.add(path)
        return super().resolve(path)

    def file(self, path: str) -> File:
        return _NotingFile(self, path)


class _NotingFile(File):
    _root: _NotingRoot

    def read(self) -> bytes:
        self._root.touched.add(self.path)
        try:
            self._root.contents[self.path] = super().read()
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTDIR):
                self._root.failures[self.path] = error.errno or errno.EIO
            raise
        return self._root.contents[self.path]


class _Tree:
    """What was touched, laid out as it is on the machine. A file that was not read is empty."""

    def __init__(self, root: _NotingRoot, anonymiser: Anonymiser) -> None:
        self.files: dict[str, bytes] = {}
        self._folders = {"proc", "sys"}
        self._links: dict[str, str] = {}
        self._root = root
        self._rename = anonymiser.path
        for path in sorted(root.touched.copy() - {ERRORS_FILE}):
            if not _OF_A_PROCESS.match(path) and (real := self._follow(path)):
                if path in root.contents:
                    self.files[real] = anonymiser.content(path, root.contents[path])
                self.files.setdefault(real, b"")
        failures = sorted(root.failures.copy().items())
        lines = [
            f"{errno.errorcode[code]} {self._rename(path)}\n"
            for path, code in failures
            if not _OF_A_PROCESS.match(path)
        ]
        if lines:
            self.files[ERRORS_FILE] = "".join(lines).encode()

    def packed(self) -> bytes:
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w:gz") as archive:
            for path in sorted({*self._folders, *self._links, *self.files}):
                member = tarfile.TarInfo(self._rename(path))
                content = self.files.get(path, b"")
                if path in self._links:
                    member.type, member.linkname = tarfile.SYMTYPE, self._rename(self._links[path])
                elif path in self._folders:
                    member.type, member.mode = tarfile.DIRTYPE, 0o755
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
        return packed.getvalue()

    def _follow(self, path: str) -> str | None:
        """Notes each folder and link on the way. Returns the true path, if that is a file's."""
        if path.startswith(_OF_THE_READER):
            return path if path in self._root.contents else None
        try:
            route = saved_tree.follow(self._root.folder, path)
        except OSError:
            # A link to nowhere is evidence too: that is how containers mask a device.
            folder, _, name = path.rpartition("/")
            if (target := self._root.link(path)) and not target.startswith("/"):
                self._links[f"{self._root.resolve(folder)}/{name}"] = target
            return None
        for link, target in route.links.items():
            if target.startswith("/"):
                inside = target.removeprefix(self._root.folder).lstrip("/")
                target = "../" * link.count("/") + inside
            self._links[link] = target
        if os.path.isdir(route.location):
            self._folders.add(route.path)
            return None
        return route.path

"""Takes serial numbers, addresses, and host and user names out of a bundle."""

from __future__ import annotations

import getpass
import os
import re
from contextlib import suppress
from typing import Any

_HOST, _USER = "host", "user"
# Files of which only some parts are kept, by the end of their path.
_KEPT = {
    "proc/self/status": rb"(?m)^(?:CapEff|CapBnd|Seccomp):.*",
    "proc/1/cgroup": rb"kubepods|libpod|docker|lxc",
    "proc/self/mountinfo": rb"(?m)^\d+ \d+ \S+ /proc/\w+ /proc/\w+ .* fuse\.lxcfs",
}
_SECRET_FILE = re.compile(r"serial|uuid|unique_id|machine-id|/address$|\.containerenv")
_SECRET_LINE = re.compile(rb"(?im)^[^:=\n]*(serial|uuid|unique_id)[^:=\n]*[:=].*\n?")
# Hardware addresses turn up in the names of interfaces and of Bluetooth devices' batteries.
_ADDRESS = re.compile(r"(?i)(?<=enx|wlx|wwx)[0-9a-f]{12}|\b[0-9a-f]{2}([:_-][0-9a-f]{2}){5}\b")
_RESCTRL_GROUP = re.compile(r"(?<=sys/fs/resctrl/)(?!mon_data\b)[^/]+")
_CGROUP_PATH = re.compile(r"(?<=sys/fs/cgroup/).+")
_UUID = re.compile(r"(?i)[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")
# Files that people or their tools fill in. In the others a name such as "cpu" would be a
# coincidence, and replacing it would spoil them.
_FREE_TEXT = re.compile(r"proc/sys/kernel/|sys/class/dmi/|proc/driver/|proc/version")
_PROSE_KEYS = ("explanation", "evidence", "remedy", "system", "opencl")


class Anonymiser:
    def __init__(self, hostname: str) -> None:
        names = {hostname: _HOST, hostname.partition(".")[0]: _HOST}
        with suppress(KeyError, OSError):
            names[getpass.getuser()] = _USER
        names[os.environ.get("SUDO_USER", "")] = _USER
        self._names = {
            name: stand_in for name, stand_in in names.items() if name not in ("", "root")
        }
        self._stand_ins: dict[str, str] = {}
        #: Control groups are named after users, hosts, jobs and containers.
        self._groups: set[str] = set()

    def path(self, path: str) -> str:
        path = _CGROUP_PATH.sub(lambda match: self._without_groups(match.group()), path)
        # A resctrl group is often named after whoever it is for.
        return _ADDRESS.sub(self._numbered, _RESCTRL_GROUP.sub(self._numbered, path))

    def content(self, path: str, content: bytes) -> bytes:
        if path == "proc/sys/kernel/hostname":
            return f"{_HOST}\n".encode()
        if _SECRET_FILE.search(path):
            return b""
        if path == "proc/self/cgroup":
            rows = [line.partition("/") for line in content.decode(errors="replace").splitlines()]
            self._groups.update(
                name for *_, rest in rows for name in rest.split("/") if name.strip(".")
            )
            return "".join(f"{a}{b}{self._without_groups(rest)}\n" for a, b, rest in rows).encode()
        if path in _KEPT:
            return b"".join(part + b"\n" for part in re.findall(_KEPT[path], content))
        try:
            text = _SECRET_LINE.sub(b"", content).decode()
        except UnicodeDecodeError:
            return content
        return (self._prose(text) if _FREE_TEXT.match(path) else self.path(text)).encode()

    def report(self, value: Any, prose: bool = False) -> Any:
        """A copy of doctor's JSON."""
        if isinstance(value, dict):
            fixed = {"host": _HOST, "hostname": _HOST, "uuid": None}
            return {
                key: fixed[key] if key in fixed else self.report(part, prose or key in _PROSE_KEYS)
                for key, part in value.items()
            }
        if isinstance(value, list | tuple):
            return [self.report(part, prose) for part in value]
        if isinstance(value, str):
            return self._prose(value) if prose else self.path(value)
        return value

    def _prose(self, text: str) -> str:
        if len(home := os.path.expanduser("~")) > 1:
            text = text.replace(home, "~")
        for name in sorted(self._names, key=len, reverse=True):
            text = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", self._names[name], text)
        return _UUID.sub("0", self.path(text))

    def _without_groups(self, path: str) -> str:
        return "/".join(self._stand_in(n) if n in self._groups else n for n in path.split("/"))

    def _numbered(self, match: re.Match[str]) -> str:
        return self._stand_in(match.group())

    def _stand_in(self, name: str) -> str:
        return self._stand_ins.setdefault(name, f"hidden{len(self._stand_ins)}")

"""Finding a path in a saved tree without ever leaving the tree.

A tree that has been through git or Windows may have lost its links and its colons. So a small file
that holds only "../somewhere" is taken for a link, and "%3A" in a name for a colon.
"""

from __future__ import annotations

import errno
import os
import stat
from typing import NamedTuple

_MOST_LINKS = 40
_LONGEST_LINK = 512


class Route(NamedTuple):
    #: From the tree's top, with no links in it.
    path: str
    #: The same place as this machine spells it.
    location: str
    #: Each link on the way, and what it says.
    links: dict[str, str]


def follow(top: str, path: str) -> Route:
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
            location = locate_entry(locations[-1], name)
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
    return Route("/".join(names), locations[-1], links)


def locate_entry(folder: str, name: str) -> str:
    location = os.path.join(folder, name)
    if ":" in name and not os.path.lexists(location):
        return os.path.join(folder, name.replace(":", "%3A"))
    return location


def read_link(location: str) -> str | None:
    """None for what is no link. Raises OSError for what is not there."""
    status = os.lstat(location)
    if stat.S_ISLNK(status.st_mode):
        return with_colons(os.readlink(location))
    if (
        stat.S_ISREG(status.st_mode)
        and 0 < status.st_size <= _LONGEST_LINK
        and os.access(location, os.R_OK)
    ):
        with open(location, "rb") as file:
            content = file.read(_LONGEST_LINK)
        if content.startswith(b"../") and content.isascii() and content.decode().isprintable():
            return with_colons(content.decode())
    return None


def with_colons(name: str) -> str:
    return name.replace("%3A", ":")

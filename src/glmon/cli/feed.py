"""From a command's options to its hosts' batches."""

from __future__ import annotations

import argparse
import os
import platform
from collections.abc import Iterator
from contextlib import closing, contextmanager

from glmon.cli.sudo import privileged_counters
from glmon.model.batch import Settings
from glmon.model.clock import SECOND, Clock
from glmon.model.text import printable
from glmon.sources.feed import Feed
from glmon.sources.source import local_source


@contextmanager
def open_feed(
    arguments: argparse.Namespace, *, trace: bool = True, run_tag: str | None = None
) -> Iterator[Feed]:
    clock = Clock()
    with privileged_counters(arguments) as counters_socket:
        settings = Settings(
            clock.offset_ns,
            interval_ns=arguments.interval or SECOND,
            sysroot=arguments.sysroot,
            counters_socket=counters_socket,
            trace=trace,
            run_tag=run_tag,
        )
        with closing(Feed([local_source(_local_name(arguments), settings, clock)], clock)) as feed:
            yield feed


def _local_name(arguments: argparse.Namespace) -> str:
    if arguments.sysroot:
        return printable(os.path.basename(arguments.sysroot) or arguments.sysroot)
    return printable(platform.node() or "localhost")

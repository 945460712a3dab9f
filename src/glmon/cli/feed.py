"""From a command's options to its hosts' batches."""

from __future__ import annotations

import argparse
import os
import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import replace

from glmon.cli import signals
from glmon.cli.messages import say
from glmon.cli.sudo import privileged_counters
from glmon.hosts.feed import Feed
from glmon.hosts.source import local_source
from glmon.model.batch import Settings
from glmon.model.clock import SECOND, Clock
from glmon.model.errors import UsageError
from glmon.model.text import printable


def open_feed(
    arguments: argparse.Namespace,
    *,
    trace: bool = True,
    run_tag: str | None = None,
    need_a_host: bool = True,
) -> AbstractContextManager[Feed]:
    """Over ssh it is entered once the prompts are over and, with `need_a_host`, one is live."""
    if arguments.sudo and arguments.sysroot:
        raise UsageError("--sudo opens a machine's own counters, which --sysroot never reads")
    clock = Clock()
    settings = Settings(
        clock.offset_ns,
        interval_ns=arguments.interval or SECOND,
        disabled_providers=tuple(arguments.disabled_providers or ()),
        trace=trace,
        run_tag=run_tag,
    )
    if arguments.ssh:
        return _remote_feed(arguments, settings, clock, need_a_host)
    if arguments.ssh_python:
        raise UsageError("--ssh-python needs a host: give --ssh or --hosts")
    return _local_feed(arguments, settings, clock)


@contextmanager
def _local_feed(arguments: argparse.Namespace, settings: Settings, clock: Clock) -> Iterator[Feed]:
    name, sysroot = platform.node() or "localhost", arguments.sysroot
    if sysroot is not None:
        if not os.path.isdir(sysroot):
            cause = "is not a folder" if os.path.exists(sysroot) else "does not exist"
            raise UsageError(f"--sysroot {sysroot!r} {cause}")
        sysroot = os.path.abspath(sysroot)
        name = os.path.basename(sysroot) or sysroot
    with privileged_counters(arguments) as counters_socket:
        # This machine's kernels have no place over another's charts, unless one was asked to run.
        trace = settings.trace and not (sysroot and settings.run_tag is None)
        settings = replace(settings, sysroot=sysroot, counters_socket=counters_socket, trace=trace)
        with closing(Feed([local_source(printable(name), settings, clock)], clock)) as feed:
            yield feed


@contextmanager
def _remote_feed(
    arguments: argparse.Namespace, settings: Settings, clock: Clock, need_a_host: bool
) -> Iterator[Feed]:
    from glmon.hosts.ssh import prompts
    from glmon.hosts.ssh.command import SshCommand
    from glmon.hosts.ssh.shipment import Shipment
    from glmon.hosts.ssh.source import SshSource
    from glmon.trace.compiler import read_sources

    destinations, running = _checked_destinations(arguments), settings.run_tag is not None
    shipment = Shipment(arguments.ssh_python, read_sources() if running else None)
    settings = replace(settings, sysroot=arguments.sysroot, sudo=arguments.sudo)
    terminal = prompts.has_terminal()
    commands = (SshCommand(host, arguments.ssh_config, running) for host in destinations)
    sources = [SshSource(each, shipment, settings, clock, terminal=terminal) for each in commands]
    with closing(Feed(sources, clock)) as feed:
        # So that a prompt's terminal modes are undone.
        with signals.handling(signals.unwind):
            prompts.await_logins(sources, say, need_one=need_a_host)
        yield feed


def _checked_destinations(arguments: argparse.Namespace) -> list[str]:
    from glmon.hosts.ssh.destinations import MAX_HOSTS

    destinations, config = list(dict.fromkeys(arguments.ssh)), arguments.ssh_config
    if len(destinations) > MAX_HOSTS:
        raise UsageError(
            f"{len(destinations)} hosts are too many: one glmon watches up to {MAX_HOSTS}\n"
            "For a larger fleet, run 'glmon serve' on each, and scrape them with Prometheus."
        )
    if config not in (None, "none") and (os.path.isdir(config) or not os.access(config, os.R_OK)):
        raise UsageError(f"--ssh-config {config!r} is not a file that can be read")
    return destinations

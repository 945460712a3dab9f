"""Says what this machine can and cannot show, and why. Exits 0 when it could tell."""

from __future__ import annotations

import argparse
import json
import shutil
from typing import TYPE_CHECKING, Any

from glmon.cli import options
from glmon.cli.messages import say
from glmon.model.clock import MILLISECOND
from glmon.model.errors import GlmonError, UsageError

if TYPE_CHECKING:
    from glmon.doctor.diagnosis import Diagnosis

# Long enough for every rate to have a value.
_INTERVAL_NS = 250 * MILLISECOND


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument(
        "--bundle",
        metavar="FILE",
        help="also save the files that glmon read, without serial numbers, host or user names, "
        "as a .tar.gz for a bug report",
    )
    options.add_sampling_options(parser)


def run(arguments: argparse.Namespace) -> int:
    from concurrent.futures import ThreadPoolExecutor

    from glmon.cli.feed import open_feed
    from glmon.doctor import bundle, diagnosis
    from glmon.doctor.opencl_check import opencl_report

    remote = bool(getattr(arguments, "ssh", None))
    if arguments.bundle is not None:
        if remote:
            raise UsageError("--bundle saves this machine's files; run it on that host itself")
        bundle.check_destination(arguments.bundle)
    arguments.interval = arguments.interval or _INTERVAL_NS
    with open_feed(arguments, trace=False) as feed, ThreadPoolExecutor(1) as pool:
        opencl = None if remote or arguments.sysroot else pool.submit(opencl_report)
        found = diagnosis.examine(feed, feed.hosts)
        feed.finish()
        for host in found:
            unexamined = diagnosis.unexamined_opencl(saved=bool(arguments.sysroot))
            host.opencl = {"examined": True, **opencl.result()} if opencl else unexamined
    if all(host.problem for host in found):
        raise GlmonError("\n".join(f"{host.host}: {host.problem}" for host in found))
    _print([host for host in found if not host.problem], arguments.json)
    for host in found:
        if host.problem:
            say(f"{host.host}: {host.problem}")
    if arguments.bundle is not None:
        count = bundle.save(arguments.bundle, arguments.sysroot, found[0].as_json())
        say(f"saved {count} files in {arguments.bundle}")
    return int(any(host.problem for host in found))


def _print(found: list[Diagnosis], as_json: bool) -> None:
    if as_json:
        first, *others = (host.as_json() for host in found)
        report: dict[str, Any] = {**first, "other_hosts": others}
        print(json.dumps(report, indent=2))
        return
    from glmon.doctor.text import describe

    width = shutil.get_terminal_size((120, 24)).columns
    print("\n\n\n".join("\n".join(describe(host, width)) for host in found))

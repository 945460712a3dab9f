"""Serves the metrics, and the kernels of your traced programs, for Prometheus to scrape."""

from __future__ import annotations

import argparse
import re

from glmon import __version__
from glmon.cli import options
from glmon.console import signals
from glmon.console.messages import say
from glmon.model.errors import GlmonError

_LOOPBACK, _PORT = "127.0.0.1", 9747
_ADDRESS = re.compile(r"(?:(?:\[(?P<six>[^]]+)\]|(?P<name>[\w.-]*)):)?(?P<port>\d{1,5})", re.ASCII)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--listen",
        type=_address,
        default=(_LOOPBACK, _PORT),
        metavar="[ADDRESS:]PORT",
        help=f"default {_LOOPBACK}:{_PORT}; 0.0.0.0:{_PORT} lets anyone who can reach it read it",
    )
    parser.add_argument(
        "--opener-socket",
        metavar="SOCKET",
        help="get the root-only counters from this socket, as the systemd unit does",
    )
    options.add_sampling_options(parser)


def run(arguments: argparse.Namespace) -> int:
    from glmon.export.prometheus import Exporter
    from glmon.export.prometheus_server import MetricsServer
    from glmon.hosts.feed import open_feed

    exporter = Exporter(__version__)
    address, port = arguments.listen
    shown = f"[{address}]" if ":" in address else address
    try:
        server = MetricsServer(address, port, exporter)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise GlmonError(
            f"cannot listen on {shown}:{port}: {cause}\nChoose another address with --listen."
        ) from None
    server.start()
    # A service starts whether or not its hosts are up yet.
    with (
        open_feed(options.feed_options(arguments), need_a_host=False) as feed,
        signals.handling(lambda _: feed.finish()),
    ):
        exporter.watch(feed.hosts)
        say(f"serving http://{shown}:{server.server_port}/metrics")
        for batch in feed:
            exporter.add(batch)
            if batch.link and batch.link.message:
                say(f"{batch.host}: {batch.link.message}")
    return 0


def _address(text: str) -> tuple[str, int]:
    match = _ADDRESS.fullmatch(text)
    if not match or int(match["port"]) > 65535:
        examples = f"{_PORT}, {_LOOPBACK}:{_PORT} or [::1]:{_PORT}"
        raise argparse.ArgumentTypeError(f"{text!r} is not an address such as {examples}")
    return match["six"] or match["name"] or _LOOPBACK, int(match["port"])

"""Records to a file with no screen, until --duration has passed or a signal ends it."""

from __future__ import annotations

import argparse

from glmon.cli import options, recording


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--duration",
        type=recording.positive_duration,
        metavar="TIME",
        help="stop after this long: 30s, 12h (default: at Ctrl-C, SIGTERM or SIGHUP)",
    )
    recording.add_record_options(parser, always=True)
    options.add_sampling_options(parser)


def run(arguments: argparse.Namespace) -> int:
    from glmon.cli import signals
    from glmon.cli.feed import open_feed

    plan = recording.plan_from(arguments)
    assert plan, "FILE is required"
    with open_feed(arguments) as feed, signals.handling(lambda _: feed.finish()):
        # Only now, so that the agent starts while numpy loads.
        from glmon.live.record_only import record_feed

        return record_feed(feed, plan, arguments.duration)

"""Prints a line for each sample. A missing value is null, or an empty cell."""

from __future__ import annotations

import argparse
import sys
from collections import Counter

from glmon.cli import options
from glmon.console import signals
from glmon.console.messages import say


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--count",
        type=options.positive_integer,
        metavar="N",
        help="stop after N samples from each host",
    )
    parser.add_argument(
        "--format", choices=("jsonl", "csv"), default="jsonl", help="(default jsonl)"
    )
    options.add_sampling_options(parser)


def run(arguments: argparse.Namespace) -> int:
    from glmon.export.sample_lines import CsvLines, JsonLines
    from glmon.hosts.feed import open_feed
    from glmon.model.batch import LinkState

    lines = CsvLines(sys.stdout, say) if arguments.format == "csv" else JsonLines(sys.stdout)
    printed: Counter[str] = Counter()
    down: set[str] = set()
    sampling = options.feed_options(arguments)
    with open_feed(sampling, trace=False) as feed, signals.handling(lambda _: feed.finish()):
        for batch in feed:
            if batch.catalogue is not None:
                lines.describe(batch.host, [metric.id for metric in batch.catalogue])
            if batch.link and batch.link.message:
                say(f"{batch.host}: {batch.link.message}")
            if batch.link:
                (down.add if batch.link.state is LinkState.DOWN else down.discard)(batch.host)
            for marker in batch.markers:
                lines.mark(batch.host, marker)
            if batch.dropped_samples:
                say(f"{batch.host}: {batch.dropped_samples} samples dropped: the reader is slow")
            if batch.sample and printed[batch.host] != arguments.count:
                lines.write(batch.host, batch.sample)
                sys.stdout.flush()
                printed[batch.host] += 1
            done = {host for host, count in printed.items() if count == arguments.count}
            if done and done | down == set(feed.hosts):
                return 0 if done == set(feed.hosts) else 1
    return 0

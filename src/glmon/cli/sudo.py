"""`--sudo`: opens the root-only counters once, before the screen starts."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from glmon.model.errors import GlmonError, UsageError


@contextmanager
def privileged_counters(arguments: argparse.Namespace) -> Iterator[str | None]:
    """The value for `Settings.counters_socket`, good until the block ends."""
    if given := getattr(arguments, "opener_socket", None):
        if not Path(given).is_socket():
            raise UsageError(f"--opener-socket {given!r} is not a socket")
        yield os.path.abspath(given)
        return
    if arguments.sudo and sys.platform != "linux":
        raise UsageError("--sudo opens Linux's counters, and this system has none of them")
    if not arguments.sudo or os.geteuid() == 0:
        yield None
        return
    from glmon.agent import root_counters

    try:
        descriptors = root_counters.run_opener(
            prompt=True, disabled=arguments.disabled_providers or ()
        )
    except GlmonError as error:
        raise GlmonError(
            f"--sudo failed: {error}\nWithout --sudo, glmon shows all that needs no root."
        ) from None
    with root_counters.offering(descriptors) as path:
        yield path

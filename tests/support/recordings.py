"""Recordings made from synthetic batches."""

from dataclasses import replace

from glmon.history.digest import Digester
from glmon.recording.writer import Writer


def record(path, batches, *, batches_a_commit=3, ending="closed"):
    """Batches with no host are of "box", as in `history_of`. Returns the path."""
    batches = [batch if batch.host else replace(batch, host="box") for batch in batches]
    digesters = {batch.host: Digester() for batch in batches} or {"box": Digester()}
    writer = Writer(str(path), list(digesters), ["glmon", "record"])
    for at in range(0, len(batches), batches_a_commit):
        writer.write([digesters[b.host].digest(b) for b in batches[at : at + batches_a_commit]])
    writer.close(ending)
    return path

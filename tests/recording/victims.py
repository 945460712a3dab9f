"""Kills writers at random moments: python -m tests.recording.victims FOLDER COUNT.

Prints, for each, the number of seconds that it had finished writing. They write without a pause, so
that most kills land inside a commit or a checkpoint.
"""

import os
import signal
import sys
import time
from random import Random

from glmon.recording.writer import Writer
from tests.support.recordings import digests_of, work

EVENTS_A_SECOND = 40
SECONDS = 330
_AT_ONCE = 80


def _write(path, digests, progress):
    writer = Writer(path, ["box"], [])
    writer.write(digests[: 1 + 2 * _AT_ONCE])
    for second in range(_AT_ONCE, SECONDS):
        os.write(progress, b".")
        writer.write(digests[1 + 2 * second :][:2])
    signal.pause()


def main(folder, count):
    digests, random = digests_of(work(SECONDS, EVENTS_A_SECOND)), Random(0)
    for number in range(count):
        reading, writing = os.pipe()
        if not (pid := os.fork()):
            _write(f"{folder}/{number}", digests, writing)
        os.close(writing)
        with open(reading, "rb", buffering=0) as progress:
            dots = sum(len(progress.read(1)) for _ in range(random.randint(1, 25)))
            time.sleep(random.uniform(0, 0.005))
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
            print(_AT_ONCE + dots + len(progress.read()) - 1, flush=True)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))

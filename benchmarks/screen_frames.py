"""The CPU time of one whole frame at 160x48, on simulated machines. From the checkout's root:

.venv/bin/python -m benchmarks.screen_frames
"""

import statistics
import time

from glmon.tui.frame import next_frame, update_of
from tests.tui import hosts
from tests.tui.driving import View

ROUNDS = 40


def frame_cost(view):
    began = time.thread_time()
    canvas = next_frame(view.screen, *view.size)
    sent = update_of(canvas, canvas.changed_rows(None), view.screen.appearance).encode()
    return time.thread_time() - began, len(sent)


def main():
    views = {
        "2 CPUs": View(hosts.vm()),
        "16 CPUs, 1 GPU, 1 queue": View(hosts.workstation()),
        "256 CPUs, 8 GPUs, idle": View(hosts.server(busy_gpus=0)),
        "256 CPUs, 8 GPUs, 6 queues": View(hosts.server()),
        "8 hosts": View(*hosts.fleet(8)),
        "32 hosts": View(*hosts.fleet(32)),
    }
    # Interleaved, so that a busy spell on the machine falls on all of them alike.
    rounds = [[frame_cost(view) for view in views.values()] for _ in range(ROUNDS)]
    medians = [statistics.median(cost for cost, _ in each) for each in zip(*rounds, strict=True)]
    for name, median, (_, size) in zip(views, medians, rounds[-1], strict=True):
        print(
            f"{name:28}{median * 1e3:6.1f} ms{median / medians[0]:6.1f} times{size / 1e3:5.0f} kB"
        )


if __name__ == "__main__":
    main()

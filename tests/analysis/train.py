"""Trains a small convolutional network with tinygrad on OpenCL: 43 kernels, in a fixed order.

    python -m tests.analysis.train STEPS [KERNELS]

With KERNELS it then runs that many of the longest alone, and prints as JSON when, how often, and
at what power.
"""

import json
import os
import sys
import time
from functools import partial

import numpy as np

os.environ["DEV"] = "CL"

from tinygrad import Context, Tensor, TinyJit, nn
from tinygrad.runtime.ops_cl import CLProgram

BATCH = 2048


class Network:
    def __init__(self):
        self.first, self.second = nn.Conv2d(1, 16, 3), nn.Conv2d(16, 32, 3)
        self.last = nn.Linear(32 * 5 * 5, 10)

    def __call__(self, images):
        features = self.first(images).relu().max_pool2d()
        return self.last(self.second(features).relu().max_pool2d().flatten(1))


def trainer():
    network, random = Network(), np.random.default_rng(0)
    optimiser = nn.optim.Adam(nn.state.get_parameters(network))

    @TinyJit
    def step(images, labels):
        with Context(TRAINING=1):
            optimiser.zero_grad()
            loss = network(images).sparse_categorical_crossentropy(labels).backward()
            return loss.realize(*optimiser.schedule_step())

    def train():
        images = Tensor(random.random((BATCH, 1, 28, 28), dtype=np.float32)).realize()
        return step(images, Tensor(random.integers(0, 10, BATCH).astype(np.int32)).realize()).item()

    return train


def remember_launches():
    """The latest launch of each kernel, by name, as something to call again."""
    launches, build, launch = {}, CLProgram.__init__, CLProgram.__call__

    def build_named(program, device, binary):
        build(program, device, binary)
        program.name = binary.name

    def launch_remembered(program, *buffers, **options):
        launches[program.name] = program.dev, partial(launch, program, *buffers, **options)
        return launch(program, *buffers, **options)

    CLProgram.__init__, CLProgram.__call__ = build_named, launch_remembered
    return launches


def run_alone(device, launch):
    from tests.analysis.energy_counter import watts_while

    batches = []

    def work():
        batches.append([launch() for _ in range(100)])
        device.synchronize()

    start_ns, watts = time.time_ns(), watts_while(work)
    return {"watts": watts, "launches": 100 * len(batches), "span_ns": (start_ns, time.time_ns())}


def main(steps, alone=0):
    launches = remember_launches() if alone else {}
    train = trainer()
    for _ in range(steps):
        train()
    seconds = {name: launch(wait=True) for name, (_, launch) in launches.items()}
    longest = sorted(seconds, key=seconds.get, reverse=True)[:alone]
    print(json.dumps({name: run_alone(*launches[name]) for name in longest}))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

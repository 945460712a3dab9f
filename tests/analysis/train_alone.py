"""Runs the longest kernels of examples/train.py alone, with the data of a real step.

    python -m tests.analysis.train_alone KERNELS

It prints as JSON when each ran, how often, and at what power.
"""

import json
import sys
import time
from functools import partial

from tinygrad import Context
from tinygrad.runtime.ops_cl import CLProgram

from examples.train import trainer
from tests.analysis.energy_counter import watts_while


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
    batches = []

    def work():
        batches.append([launch() for _ in range(100)])
        device.synchronize()

    start_ns, watts = time.time_ns(), watts_while(work)
    return {"watts": watts, "launches": 100 * len(batches), "span_ns": (start_ns, time.time_ns())}


def main(count):
    launches = remember_launches()
    train = trainer()
    for _ in range(20):
        train()
    seconds = {name: launch(wait=True) for name, (_, launch) in launches.items()}
    longest = sorted(seconds, key=seconds.get, reverse=True)[:count]
    print(json.dumps({name: run_alone(*launches[name]) for name in longest}))


if __name__ == "__main__":
    with Context(DEV="CL"):
        main(int(sys.argv[1]))

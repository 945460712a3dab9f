"""Trains a small convolutional network with tinygrad on OpenCL: some 40 kernels, in a fixed order.

pip install tinygrad==0.14.0
glmon run --counters -- python examples/train.py [STEPS]
"""

import sys

import numpy as np
from tinygrad import Context, Tensor, TinyJit, nn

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


if __name__ == "__main__":
    with Context(DEV="CL"):
        train = trainer()
        for _ in range(int(sys.argv[1]) if sys.argv[1:] else 700):
            loss = train()
    print(loss)

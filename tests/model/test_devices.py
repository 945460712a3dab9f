import pytest

from glmon.model.events import Device
from glmon.model.platform import Gpu, Platform

FIRST = Gpu(0, "first", bus_address="0000:01:00.0", uuid="a" * 32)
SECOND = Gpu(1, "second", bus_address="0000:02:00.0")


@pytest.mark.parametrize(
    ("device", "gpus", "expected"),
    [
        (Device("by uuid", uuid="a" * 32), (SECOND, FIRST), FIRST),
        (Device("by address", bus_address="0000:02:00.0"), (FIRST, SECOND), SECOND),
        (Device("a slice of one", bus_address="0000:01:00.0", uuid="b" * 32), (FIRST,), FIRST),
        (Device("nameless"), (FIRST,), FIRST),
        (Device("nameless"), (FIRST, SECOND), None),
        (Device("a uuid that sysfs lacks", uuid="b" * 32), (SECOND,), SECOND),
        (Device("another uuid", uuid="b" * 32), (FIRST,), None),
        (Device("another address", bus_address="0000:03:00.0"), (FIRST,), None),
        (Device("the CPU", is_cpu=True), (FIRST,), None),
    ],
)
def test_a_device_is_tied_to_a_gpu_that_its_identity_allows(device, gpus, expected):
    assert device.gpu_in(Platform("box", gpus=gpus)) == expected

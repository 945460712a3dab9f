import time

import pytest

from tests.tui import hosts


@pytest.fixture(autouse=True)
def clock_in_utc():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield
    time.tzset()


# These are shared, so a test that adds batches makes its own.
@pytest.fixture(scope="session")
def vm():
    return hosts.vm()


@pytest.fixture(scope="session")
def workstation():
    return hosts.workstation()


@pytest.fixture(scope="session")
def server():
    return hosts.server()


@pytest.fixture(scope="session")
def faulty():
    return hosts.faulty()


@pytest.fixture(scope="session")
def fleet():
    return hosts.fleet()

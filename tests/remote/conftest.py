import pytest

from tests.support.slow_link import SlowLink
from tests.support.sshd import Sshd


@pytest.fixture
def sshd():
    with Sshd() as server:
        yield server


@pytest.fixture
def link(sshd):
    """Lies on the way to the host "far". Other names go straight to the server."""
    with SlowLink(sshd.port) as network:
        sshd.configure(f"Host far\n Port {network.port}")
        yield network

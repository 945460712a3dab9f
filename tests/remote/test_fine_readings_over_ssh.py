import numpy as np

from tests.support import fine_plugin
from tests.support.scenes import history_of
from tests.support.sshd import Sshd, open_ssh_feed


def test_a_plugins_readings_arrive_whole_from_a_bare_python():
    history = history_of([])
    with (
        fine_plugin.installed(gpus=2) as variables,
        Sshd(variables=variables) as sshd,
        open_ssh_feed(sshd, interval="500ms") as feed,
    ):
        for batch in feed:
            history.add(batch)
            if len(history.bursts("fine.19")[0]) > 900:
                break
    times, values = history.bursts("fine.19")
    assert set(np.diff(times)) == {fine_plugin.PERIOD_NS}
    assert values.tolist() == [fine_plugin.reading_at(at, "fine.19") for at in times.tolist()]

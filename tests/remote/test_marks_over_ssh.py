"""glmon mark, here and on a watched host."""

import os
import time

from glmon.model.clock import SECOND
from tests.support.sshd import Sshd, open_ssh_feed, until
from tests.support.tools import glmon


def notes_until_the_end(feed):
    feed.finish()
    return [(batch.host, marker) for batch in feed for marker in batch.markers]


def wait_for_all(feed):
    for host in feed.hosts:
        until(feed, lambda batch, host=host: batch.sample and batch.host == host)


def test_a_mark_here_is_for_all_hosts_and_one_there_for_that_host(sshd):
    with Sshd() as other:
        sshd.configure(f"Host other\n Include {other.config}\nHost *")
        with open_ssh_feed(sshd, "box", "other") as feed:
            wait_for_all(feed)
            before = time.time()
            there = {**os.environ, "GLMON_RING_DIR": str(sshd.rings)}
            assert glmon("mark", "there", env=there).returncode == 0
            assert glmon("mark", "here").returncode == 0
            after = time.time()
            marked = notes_until_the_end(feed)
    notes = sorted((marker.note, host) for host, marker in marked)
    assert notes == [("here", "box"), ("here", "other"), ("there", "box")]
    assert all(before < marker.time_ns / SECOND < after for _, marker in marked)
    assert list(sshd.rings.iterdir()) == []


def test_a_monitor_that_watches_its_own_machine_gets_a_mark_once(sshd, monkeypatch):
    monkeypatch.setenv("GLMON_RING_DIR", str(sshd.rings))
    with open_ssh_feed(sshd) as feed:
        wait_for_all(feed)
        assert glmon("mark", "once").returncode == 0
        assert [marker.note for _, marker in notes_until_the_end(feed)] == ["once"]

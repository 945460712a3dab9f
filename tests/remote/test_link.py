"""Links that die, freeze and crawl, and clocks that differ."""

import json
import os
import socket
import subprocess
import threading

import pytest

from glmon.hosts import source
from glmon.hosts.ssh.login import Login
from glmon.model.batch import LinkState
from glmon.model.clock import MILLISECOND, SECOND
from glmon.recording.reader import Recording
from tests.support.sshd import Sshd, link_becomes, open_ssh_feed, until
from tests.support.tools import GLMON, glmon
from tests.support.waiting import wait_for


def next_sample(feed, host=None):
    return until(feed, lambda batch: batch.sample and host in (None, batch.host)).sample


def test_a_killed_connection_comes_back_after_a_gap(sshd, link):
    with open_ssh_feed(sshd, "far") as feed:
        next_sample(feed)
        link.cut()
        down = link_becomes(feed, LinkState.DOWN)
        assert "the connection was lost" in down.link.message
        assert next_sample(feed).start_ns > down.time_ns + 400 * MILLISECOND
        wait_for(lambda: len(sshd.agents()) == 1)


def test_a_frozen_link_is_stale_and_loses_nothing_if_it_thaws(sshd, link):
    with open_ssh_feed(sshd, "far") as feed:
        samples, states = [next_sample(feed)], []
        link.freeze()
        for batch in feed:
            samples += filter(None, [batch.sample])
            if batch.link:
                states.append(batch)
                link.thaw()
            if states and samples[-1].end_ns > states[0].time_ns:
                break
    assert [batch.link.state for batch in states[:2]] == [LinkState.STALE, LinkState.LIVE]
    assert [s.start_ns for s in samples[1:]] == [s.end_ns for s in samples[:-1]]
    assert link.connections == 1


def test_staleness_is_called_before_three_intervals_have_been_waited(sshd, link, monkeypatch):
    waited, read = [0.0], Login.read

    def timed_read(login, timeout_s):
        data = read(login, timeout_s)
        waited.append(waited[-1] + timeout_s if data is None else 0.0)
        return data

    monkeypatch.setattr(Login, "read", timed_read)
    report = source.Source._report
    at_report = []
    monkeypatch.setattr(
        source.Source, "_report", lambda *words: (at_report.append(waited[-1]), report(*words))
    )
    with open_ssh_feed(sshd, "far", interval="1s") as feed:
        link.freeze()
        link_becomes(feed, LinkState.STALE)
    assert 2 < at_report[0] < 3


def test_a_link_that_vanishes_is_given_up_and_made_again(sshd, link, monkeypatch):
    with open_ssh_feed(sshd, "far") as feed:
        next_sample(feed)
        monkeypatch.setattr(source, "GIVE_UP_S", 0.5)
        link.abandon()
        link_becomes(feed, LinkState.STALE)
        assert "silent" in link_becomes(feed, LinkState.DOWN).link.message
        monkeypatch.undo()
        link_becomes(feed, LinkState.LIVE)
        assert link.connections > 1


def test_retries_back_off_and_a_refused_login_is_not_hammered(sshd):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        sshd.configure(f"Host closed\n Port {reserved.getsockname()[1]}\nHost shut\n User nosuch")
        with open_ssh_feed(sshd, "closed", "shut", need_a_host=False) as feed:
            said = {"closed": [], "shut": []}
            for batch in feed:
                said[batch.host].append(batch.link.message.rpartition(" in ")[2])
                if len(said["closed"]) >= 3 and said["shut"]:
                    break
    assert said["closed"][:3] == ["500 ms.", "1.00 s.", "2.00 s."]
    assert said["shut"] == ["5m 00s."]


def test_a_host_that_never_answers_delays_nobody_and_is_given_up(sshd, link, monkeypatch):
    link.freeze()
    with open_ssh_feed(sshd, "far", "near") as feed:
        next_sample(feed, "near")
        assert feed.sources["far"].link.state is LinkState.CONNECTING
        monkeypatch.setattr(source, "GIVE_UP_S", 1)
        assert "no answer" in link_becomes(feed, LinkState.DOWN, "far").link.message
        monkeypatch.undo()
        link.thaw()
        next_sample(feed, "far")


def test_finishing_does_not_wait_for_a_host_that_never_answered(sshd, link, monkeypatch):
    monkeypatch.setattr(threading.Timer, "start", lambda _: None)  # The feed's last resort.
    monkeypatch.setattr(source, "GIVE_UP_S", 1000)
    link.freeze()
    with open_ssh_feed(sshd, "far", "near") as feed:
        feed.finish()
        assert {batch.host for batch in feed} == {"near"}


def test_stream_shows_the_hosts_that_work_and_names_the_one_that_does_not(sshd, tmp_path):
    sshd.configure("Host shut\n User nosuch")
    (hosts := tmp_path / "hosts").write_bytes(b"\xef\xbb\xbf# lab\r\none\r\n\r\nshut\r\ntwo\r\n")
    result = glmon("stream", "--count", 2, "-i", "50ms", *sshd.options("one"), "--hosts", hosts)
    printed = sorted(json.loads(line)["host"] for line in result.stdout.splitlines())
    assert (result.returncode, printed) == (1, ["one", "one", "two", "two"])
    assert "shut: the login was refused" in result.stderr


def test_a_hosts_clock_is_mapped_and_mapped_again_after_it_reboots(tmp_path):
    (uptime := tmp_path / "uptime").write_text("1000000")
    as_root = "" if os.geteuid() == 0 else "--map-root-user"
    shift = f"/usr/bin/unshare {as_root} --time --boottime"
    if subprocess.run(f"{shift} 1 true", shell=True).returncode:
        pytest.fail("this test needs time namespaces")
    with Sshd(through=f"{shift} $(cat {uptime}) /bin/sh") as sshd, open_ssh_feed(sshd) as feed:
        earliest_ns = feed.clock.now_ns() - SECOND
        for _ in range(2):
            batch = until(feed, lambda batch: batch.sample or batch.dropped_samples)
            assert batch.sample, "its times were impossible"
            assert earliest_ns < batch.sample.end_ns < feed.clock.now_ns() + SECOND
            uptime.write_text("5")
            sshd.agents()[0].kill()
            earliest_ns = link_becomes(feed, LinkState.DOWN).time_ns


def test_one_recording_holds_every_host_and_the_gap_in_one(sshd, link, tmp_path):
    path = tmp_path / "fleet.glmon"
    command = [*GLMON, "record", path, "-i", "50ms", *sshd.options("far", "near")]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as recorder:

        def readings(host):
            with Recording(path) as recording:
                return recording.timeline(host).readings("memory.used")

        def gaps(host):
            found = readings(host)
            return int((found.start_ns[1:] > found.end_ns[:-1]).sum())

        try:
            assert str(path) in recorder.stderr.readline()
            wait_for(lambda: len(readings("far").values) and len(readings("near").values))
            link.cut()
            wait_for(lambda: gaps("far"))
        finally:
            recorder.terminate()
        assert "far: the connection was lost" in recorder.stderr.read()
    assert (recorder.returncode, gaps("far"), gaps("near")) == (0, 1, 0)

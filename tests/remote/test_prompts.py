"""ssh's questions, on a real terminal."""

import json
import signal

import psutil

from tests.support.tmux import Tmux
from tests.support.tools import GLMON
from tests.support.waiting import wait_for

QUESTION = "continue connecting"


def two_unknown_hosts(sshd, more=""):
    sshd.configure(f"{more}\nHost one\n HostKeyAlias one\nHost two\n HostKeyAlias two")


def test_host_keys_are_asked_about_one_at_a_time_before_the_screen(sshd):
    two_unknown_hosts(sshd)
    with Tmux([*GLMON, *sshd.options("one", "two")], columns=140) as terminal:
        terminal.wait_for(QUESTION)
        wait_for(lambda: len(ssh_clients(terminal)) == 2)
        assert terminal.text().count(QUESTION) == 1
        terminal.type("yes\n")
        text = terminal.wait_for(lambda text: text.count(QUESTION) == 2)
        assert "? yes" in text
        assert all(f"logging in to {host}" in text for host in ("one", "two"))
        terminal.type("yes\n")
        terminal.wait_for(lambda text: text.lower().count("live") >= 2 and QUESTION not in text)
        terminal.press("q")
        assert terminal.wait_for_exit() == 0
    known = (sshd.folder / "known_hosts").read_text()
    assert sorted(line.split()[0] for line in known.splitlines()) == ["one", "server", "two"]


def test_a_passphrase_is_not_echoed_and_a_reconnection_never_asks(sshd, tmp_path):
    sshd.configure(key=sshd.make_key("locked", "open sesame", authorized=True))
    command = ["sh", "-c", f'exec "$@" >{tmp_path}/out', "sh", *GLMON, "stream", "-i", "50ms"]
    with Tmux([*command, *sshd.options()], columns=250) as terminal:
        terminal.wait_for("Enter passphrase")
        terminal.type("open sesame\n")
        wait_for(lambda: (tmp_path / "out").stat().st_size)
        sshd.agents()[0].kill()
        text = terminal.wait_for("the login was refused")
        assert (text.count("Enter passphrase"), "sesame" in text) == (1, False)
    assert json.loads((tmp_path / "out").read_text().splitlines()[0])["host"] == "box"


def test_a_jump_hosts_question_is_put_too(sshd):
    sshd.configure("Host inner\n ProxyJump outer\nHost outer\n HostKeyAlias outer")
    with Tmux([*GLMON, "stream", "--count", "1", *sshd.options("inner")]) as terminal:
        terminal.wait_for("'outer", QUESTION)
        terminal.type("yes\n")
        assert terminal.wait_for_exit() == 0


def test_ctrl_c_at_a_prompt_ends_everything_and_restores_the_terminal(sshd):
    two_unknown_hosts(sshd)
    script = 'trap : INT; before=$(stty -g); "$@"; echo "$? $(stty -g | grep -c $before) done"'
    with Tmux(["sh", "-c", script, "sh", *GLMON, *sshd.options("one", "two")]) as terminal:
        terminal.wait_for(QUESTION)
        clients = ssh_clients(terminal)
        terminal.press("C-c")
        terminal.wait_for("130 1 done")
        assert not any(client.is_running() for client in clients)


def test_a_question_that_comes_after_the_start_is_never_put(sshd, link):
    two_unknown_hosts(sshd, f"Host one\n Port {link.port}")
    link.freeze()
    command = ["sh", "-c", 'exec "$@" >/dev/null', "sh", *GLMON, "stream", "-i", "50ms"]
    with Tmux([*command, *sshd.options("one", "box")], columns=250) as terminal:
        (agent,) = wait_for(sshd.agents)
        wait_for(lambda: agent.kill() or True)
        terminal.wait_for("box: ")  # It has left the prompts behind, since it reports.
        link.thaw()
        assert QUESTION not in terminal.wait_for("one: ssh had a question")


def test_ctrl_z_stops_glmon_and_not_its_link(sshd):
    with Tmux(["bash", "--norc", "-i"], columns=250, env={"HISTFILE": "/dev/null"}) as terminal:
        terminal.type(
            " ".join([*GLMON, "stream", "-i", "50ms", *sshd.options()]) + " | cut -c1-60\n"
        )
        (agent,) = wait_for(sshd.agents)
        terminal.wait_for('"host"')
        (client,) = ssh_clients(terminal)
        terminal.press("C-z")
        terminal.wait_for("Stopped")
        assert client.status() != psutil.STATUS_STOPPED
        terminal.type("clear; fg\n")
        terminal.wait_for(lambda text: "Stopped" not in text and '"host"' in text)
        assert sshd.agents() == [agent]
        client.parent().send_signal(signal.SIGTERM)


def ssh_clients(terminal):
    children = psutil.Process(terminal.pid).children(recursive=True)
    return [child for child in children if child.name() == "ssh" and "-T" in child.cmdline()]

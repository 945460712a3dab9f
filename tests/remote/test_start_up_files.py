"""Logins that succeed and then run no command, with a real sshd and real shells."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from glmon.hosts import source
from glmon.hosts.ssh import source as ssh_source
from glmon.model.batch import LinkState
from glmon.model.errors import GlmonError
from tests.support.sshd import Sshd, link_becomes, open_ssh_feed, until
from tests.support.tmux import Tmux
from tests.support.tools import GLMON, require
from tests.support.waiting import wait_for

FILES = {
    "bash": ".bashrc",
    "zsh": ".zshenv",
    "fish": ".config/fish/config.fish",
    "tcsh": ".tcshrc",
}
NAMED = "its shell's start-up files"
ANOTHER = "start another shell or program"
#: glmon, with less patience.
HASTY = [
    sys.executable,
    "-c",
    "import sys; from glmon.hosts import source; from glmon.hosts.ssh import source as ssh;"
    " source.GIVE_UP_S, ssh.SLOW_START_S = 2, 0.2;"
    " from glmon.cli.main import main; sys.exit(main(sys.argv[1:]))",
]


@pytest.fixture
def hasty(monkeypatch):
    """The wait is cut short once the shell has the command, however long the login took."""
    waiting = ssh_source.SshSource._why_give_up_session

    def briefly(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(source, "GIVE_UP_S", 0.7)
            return waiting(*arguments)

    monkeypatch.setattr(ssh_source.SshSource, "_why_give_up_session", briefly)


def host_with(shell, text, server=""):
    sshd = Sshd(server, through=require(shell))
    sshd.provide(*FILES, "tmux", "screen")
    (sshd.home / FILES[shell]).parent.mkdir(parents=True, exist_ok=True)
    (sshd.home / FILES[shell]).write_text(f"{text}\n")
    return sshd


def why(sshd, host="box"):
    with pytest.raises(GlmonError) as failure, open_ssh_feed(sshd, host):
        pass
    assert "network" not in str(failure.value)
    return str(failure.value)


def logins(sshd):
    return (sshd.folder / "sshd.log").read_text().count("Accepted publickey")


@pytest.mark.parametrize(
    ("shell", "text", "cause"),
    [
        ("bash", "exec zsh -l", ANOTHER),
        ("bash", "exec fish", ANOTHER),
        ("bash", "exec tcsh -i", ANOTHER),
        ("zsh", "exec bash --norc -i", ANOTHER),
        ("fish", "exec zsh", ANOTHER),
        ("tcsh", "exec zsh -l", ANOTHER),
        ("bash", "zsh", "wait for input"),
        ("bash", "printf 'Which project? '; read project", "wait for input (Which project?"),
        ("tcsh", "set answer = $<", "wait for input"),
    ],
)
def test_a_start_up_file_that_waits_is_named(shell, text, cause, hasty):
    with host_with(shell, text) as sshd:
        message = why(sshd)
        for part in NAMED, cause, FILES["bash"], "interactive":
            assert part in message
        assert logins(sshd) == 1


@pytest.mark.parametrize(
    ("shell", "text", "cause"),
    [
        ("bash", "exec tmux -S ~/socket new", "start tmux, screen or the like"),
        ("zsh", "SCREENDIR=~/screens exec screen", "start tmux, screen or the like"),
        ("bash", "exit", "ended the session (exit status 0)"),
        ("bash", "exit 255", "ended the session (exit status 255)"),
        ("zsh", "echo Connection refused >&2; exit 255", "ended the session (Connection refused)"),
        ("bash", "exec </dev/null", "take away the command's input"),
        ("bash", "PATH=/nowhere", "its shell cannot run sh"),
        ("bash", "set -r", "the account's shell is restricted"),
    ],
)
def test_one_that_ends_the_session_is_named_without_a_wait(shell, text, cause, monkeypatch):
    monkeypatch.setattr(source, "GIVE_UP_S", 1000)
    with host_with(shell, text) as sshd:
        assert cause in why(sshd)


def test_one_that_never_ends_is_named(hasty):
    with host_with("bash", "sleep 1000") as sshd:
        assert f"{NAMED} (or a forced command) had not finished" in why(sshd)


def test_a_slow_one_is_named_while_glmon_waits_and_then_gets_through():
    with host_with("bash", "until [ -e ~/go ]; do sleep 0.05; done") as sshd:
        command = [*GLMON, "stream", "--count", "1", "-i", "50ms", *sshd.options()]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, start_new_session=True, **pipes) as running:
            assert f"box: {NAMED}" in running.stderr.readline()
            (sshd.home / "go").touch()
            output, errors = running.communicate()
        assert (running.returncode, errors, "cpu.load" in output, logins(sshd)) == (0, "", True, 1)


def test_an_unknown_reader_is_sent_nothing(hasty):
    with Sshd("ForceCommand echo ready; cat >~/heard") as sshd:
        assert "a forced command" in why(sshd)
        assert (sshd.home / "heard").read_bytes() == b""


@pytest.mark.parametrize(
    ("server", "cause"),
    [
        ("ForceCommand internal-sftp", "the account is only for sftp"),
        ("MaxSessions 0", "the server will run no command"),
    ],
)
def test_a_server_that_allows_no_commands_is_named(server, cause):
    with Sshd(server) as sshd:
        assert cause in why(sshd)


def test_a_cloud_images_key_for_another_account_is_named_before_it_hangs_up(sshd):
    keys = sshd.folder / "authorized_keys"
    keys.write_text(
        f'command="echo Please login as the user ubuntu; sleep 1000" {keys.read_text()}'
    )
    assert "the key is for another account (Please login as the user ubuntu)" in why(sshd)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give sshd accounts of its own")
@pytest.mark.parametrize(
    ("shell", "changed", "cause"),
    [("nologin", "", "the account's shell is nologin"), ("sh", 0, "its password has expired")],
)
def test_an_account_that_is_shut_is_named(shell, changed, cause, tmp_path):
    account = f"guest:x:0:0::{tmp_path}:{require(shell)}\n"
    (tmp_path / "passwd").write_text(Path("/etc/passwd").read_text() + account)
    (tmp_path / "shadow").write_text(f"guest:*:{changed}::::::\n")
    mounts = [f"mount --bind {tmp_path}/{name} /etc/{name}" for name in ("passwd", "shadow")]
    # Without PAM, a key gets in whatever has become of the password.
    script = " && ".join([*mounts, 'exec "$@" -o UsePAM=yes'])
    with Sshd(inside=["unshare", "--mount", "sh", "-c", script, "sh"]) as sshd:
        assert cause in why(sshd, "guest@box")


def test_it_is_known_through_a_shared_connection_and_a_jump_host(hasty):
    with host_with("bash", "exec zsh -l") as sshd:
        sshd.configure(f"Host inner\n ProxyJump outer\nHost box\n ControlPath {sshd.folder}/master")
        assert ANOTHER in why(sshd, "inner")
        with subprocess.Popen(["ssh", "-F", sshd.config, "-MN", "box"]) as master:
            try:
                wait_for((sshd.folder / "master").exists)
                assert ANOTHER in why(sshd)
            finally:
                master.terminate()


def test_a_login_to_the_jump_host_alone_is_no_evidence(sshd, link, monkeypatch):
    sshd.configure(f"Host far\n Port {link.port}\n ProxyJump outer\nHost outer\n LogLevel DEBUG2")
    link.freeze()
    with open_ssh_feed(sshd, "far", need_a_host=False) as feed:
        wait_for(lambda: logins(sshd) and link.connections)
        monkeypatch.setattr(source, "GIVE_UP_S", 0.5)
        assert link_becomes(feed, LinkState.DOWN).link.message.startswith("no answer")


def test_beside_a_good_host_it_is_named_early_and_not_hammered(monkeypatch):
    monkeypatch.setattr(ssh_source, "SLOW_START_S", 1)
    with host_with("bash", '[ "$ROLE" ] && exec zsh -l') as sshd:
        sshd.configure("Host odd\n SetEnv ROLE=odd")
        with open_ssh_feed(sshd, "odd", "box") as feed:
            early = until(feed, lambda batch: batch.host == "odd").link
            assert (early.state, NAMED in early.message) == (LinkState.CONNECTING, True)
            monkeypatch.setattr(source, "GIVE_UP_S", 1)
            message = link_becomes(feed, LinkState.DOWN, "odd").link.message
        assert ANOTHER in message
        assert message.endswith("Trying again in 5m 00s.")
        assert logins(sshd) == 2


@pytest.mark.parametrize("words", [["doctor"], ["stream"], ["run", "--no-tui"]], ids=str)
def test_each_command_says_so(words):
    with host_with("bash", "exec zsh -l") as sshd:
        command = [*HASTY, *words, *sshd.options(), *["--", "echo", "hello"] * ("run" in words)]
        done = subprocess.run(command, capture_output=True, text=True, start_new_session=True)
    early, verdict, remedy = done.stderr.splitlines()
    assert (done.returncode > 0, done.stdout) == (True, "")
    assert NAMED in early
    assert ANOTHER in verdict
    assert "'ssh box echo ok'" in remedy


def test_the_screen_says_so_after_a_passphrase_and_beside_a_good_host():
    with host_with("bash", '[ "$ROLE" ] && exec zsh -l') as sshd:
        locked = sshd.make_key("locked", "open sesame", authorized=True)
        sshd.configure("Host odd\n SetEnv ROLE=odd")
        with Tmux([*HASTY, *sshd.options("odd", "box")], columns=100) as terminal:
            terminal.wait_for("1 down", "start-up files")
        sshd.configure("Host odd\n SetEnv ROLE=odd", key=locked)
        with Tmux([*GLMON, *sshd.options("odd")], columns=200) as terminal:
            terminal.wait_for("Enter passphrase")
            terminal.type("open sesame\n")
            terminal.wait_for(f"odd: {NAMED}")

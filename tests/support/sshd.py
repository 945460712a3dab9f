"""A real sshd on loopback, with throw-away keys and a home and a PATH of its own."""

import getpass
import os
import shlex
import socket
import subprocess
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from glmon.cli.main import build_parser
from glmon.cli.options import feed_options
from glmon.hosts.feed import open_feed
from tests.support.tools import REPOSITORY, require
from tests.support.waiting import wait_for

_SERVER = """\
ListenAddress 127.0.0.1:{port}
HostKey {folder}/host_key
AuthorizedKeysFile {folder}/authorized_keys
AuthenticationMethods publickey
PidFile none
StrictModes no
UsePAM {pam}
PermitUserRC no
MaxStartups 200
AcceptEnv ROLE
SetEnv HOME={folder}/home ZDOTDIR={folder}/home PATH={folder}/bin TMPDIR={folder}/tmp \
GLMON_RING_DIR={rings} {variables}
"""
_CLIENT = """\
Host *
    HostName 127.0.0.1
    Port {port}
    User {user}
    IdentityAgent none
    IdentitiesOnly yes
    GlobalKnownHostsFile none
    UserKnownHostsFile {folder}/known_hosts
    HostKeyAlias server
    UpdateHostKeys no
    KexAlgorithms curve25519-sha256
"""
_TOOLS = ("sh", "env", "cat", "sleep", "head", "yes", "tty", "stty", "echo", "uname", "ls")
COMPILER = ("cc", "as", "ld")


@cache
def python39():
    found = subprocess.run([REPOSITORY / "scripts/find-python39"], capture_output=True, text=True)
    assert found.returncode == 0, found.stderr
    return Path(found.stdout.strip())


def _pam():
    """Without PAM, sshd turns away a root whose password is locked, whatever key it has."""
    return "yes" if os.geteuid() == 0 and "root:!" in Path("/etc/shadow").read_text() else "no"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Sshd:
    """A context manager. Every name leads to it. Its only Python is a 3.9 with no packages.

    `through` is a command to put before each one that it is asked to run, and `inside` one to put
    before the server itself.
    """

    def __init__(self, server="", *, through=None, variables="", inside=()):
        self._temporary = tempfile.TemporaryDirectory(prefix="glmon-sshd-")
        self._rings = tempfile.TemporaryDirectory(prefix="glmon-test-", dir="/dev/shm")
        self.folder, self.rings = Path(self._temporary.name), Path(self._rings.name)
        self.home, self.tmp, self.bin = (self.folder / name for name in ("home", "tmp", "bin"))
        for folder in (self.home, self.tmp, self.bin):
            folder.mkdir()
        self.provide(*_TOOLS)
        self.add_script("python3", f'exec {shlex.quote(str(python39()))} -S "$@"')
        (self.folder / "authorized_keys").touch()
        self.key = self.make_key("key", authorized=True)
        self.host_key = self.make_key("host_key").with_suffix(".pub").read_text()
        (self.folder / "known_hosts").write_text(f"server {self.host_key}")
        if through:
            server += f'\nForceCommand exec {through} -c "$SSH_ORIGINAL_COMMAND"'
        self._start(server, variables, inside)
        self.config = self.folder / "config"
        self.configure()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes():
            with suppress(psutil.Error):
                process.kill()
        self._process.terminate()
        self._process.wait()
        self._temporary.cleanup()
        self._rings.cleanup()

    def configure(self, text="", key=None):
        """Writes the client's configuration, in which `text` comes first, and so wins."""
        common = _CLIENT.format(port=self.port, user=getpass.getuser(), folder=self.folder)
        self.config.write_text(f"{text}\n{common}    IdentityFile {key or self.key}\n")

    def options(self, *hosts):
        """glmon's."""
        named = (word for host in hosts or ["box"] for word in ("--ssh", host))
        return ["--ssh-config", str(self.config), *named]

    def make_key(self, name, passphrase="", authorized=False):
        path = self.folder / name
        words = ["-q", "-t", "ed25519", "-a", "1", "-N", passphrase, "-f", path]
        subprocess.run([require("ssh-keygen"), *words], check=True)
        if authorized:
            with open(self.folder / "authorized_keys", "a") as keys:
                keys.write(path.with_suffix(".pub").read_text())
        return path

    def provide(self, *tools):
        for tool in tools:
            (self.bin / tool).symlink_to(require(tool))

    def add_script(self, name, text):
        (self.bin / name).write_text(f"#!/bin/sh\n{text}\n")
        (self.bin / name).chmod(0o755)

    def processes(self):
        """All that its logins have started and that still runs, orphans included."""
        found = set(psutil.Process(self._process.pid).children(recursive=True))
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("GLMON_RING_DIR") == str(self.rings):
                    found.add(process)
        return found

    def agents(self):
        found = []
        for process in self.processes():
            with suppress(psutil.Error):
                if process.cmdline()[-1:] == ["glmon-agent"]:
                    found.append(process)
        return found

    def _start(self, server, variables, inside):
        if os.geteuid() == 0:
            os.makedirs("/run/sshd", 0o755, exist_ok=True)
        config, log = self.folder / "sshd_config", self.folder / "sshd.log"
        for _ in range(5):  # Another test may take the port first.
            self.port = free_port()
            fields = {"port": self.port, "folder": self.folder, "rings": self.rings}
            config.write_text(
                _SERVER.format(variables=variables, pam=_pam(), **fields) + server + "\n"
            )
            with open(log, "w") as errors:
                command = [*inside, require("sshd"), "-D", "-e", "-f", config]
                self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=errors)
            wait_for(lambda: "listening" in log.read_text() or self._process.poll() is not None)
            if self._process.poll() is None:
                return
        raise AssertionError(log.read_text())


def open_ssh_feed(sshd, *hosts, interval="50ms", **options):
    """The feed that a command would have, in this process."""
    arguments = build_parser("stream").parse_args([*sshd.options(*hosts), "-i", interval])
    return open_feed(feed_options(arguments), **options)


def until(feed, condition):
    return next(batch for batch in feed if condition(batch))


def link_becomes(feed, state, host=None):
    return until(feed, lambda b: b.link and b.link.state is state and host in (None, b.host))

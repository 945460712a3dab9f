import argparse

import pytest

from glmon.cli.options import hosts_file
from glmon.hosts.ssh.destinations import check_destination
from tests.support.tools import glmon

HOSTS = "# The lab\ngpu-1\n\n  me@gpu2.example  # café\nssh://me@[::1]:22\n"


@pytest.mark.parametrize(
    "text", ["box", "me@box", "a@b@box", "fe80::1%eth0", "ssh://box:22", "LAB\\me$@box", "größe"]
)
def test_what_ssh_takes_is_a_destination(text):
    assert check_destination(text) == text


@pytest.mark.parametrize(
    "text",
    ["", "me@", "-oProxyCommand=x", "me@-x", "ssh://-x", "a b", "$(x)", "a`x`@b", "a;b", "a\x1b"],
)
def test_what_could_be_an_option_or_a_command_is_not(text):
    with pytest.raises(ValueError, match="is not a destination"):
        check_destination(text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_hosts_file_reads_the_same_however_it_was_saved(tmp_path, encoding, line_end):
    (path := tmp_path / "hosts").write_bytes(HOSTS.replace("\n", line_end).encode(encoding))
    assert hosts_file(path) == ["gpu-1", "me@gpu2.example", "ssh://me@[::1]:22"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a\n\n10.0.0.1 b\n", "line 3: .* a space"),
        ("a:2222\n", "ssh://a:2222"),
        ("# nothing\n", "names no host"),
    ],
)
def test_a_wrong_hosts_file_is_explained(tmp_path, text, message):
    (path := tmp_path / "hosts").write_text(text)
    with pytest.raises(argparse.ArgumentTypeError, match=message):
        hosts_file(path)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["stream", "--ssh=-oProxyCommand=true"], "like an option"),
        (["stream", "--hosts", "/no/such/file"], "cannot read /no/such/file"),
        (["stream", "--ssh", "a..b", "--ssh-config", "/no/such/file"], "--ssh-config"),
        (["stream", "--ssh", "a..b", "--ssh-python", "x';true"], "--ssh-python"),
        (["stream", *(f"--ssh=a..{n}" for n in range(129))], "Prometheus"),
        (["run", "--ssh", "a..b", "--ssh", "c..d", "true"], "one host"),
        (["serve", "--listen", "127.0.0.1:70000"], "not an address"),
    ],
)
def test_wrong_usage_is_refused_before_anything_starts(words, message):
    result = glmon(*words)
    assert (result.returncode, message in result.stderr) == (2, True), result.stderr

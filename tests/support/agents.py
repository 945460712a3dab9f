"""Finds a local glmon's agent. From a shell: agents.py PID suspend|resume."""

import sys

import psutil


def agents_of(pid):
    """Those that are alive: a zombie has no command line."""
    # Unlike `children`, this passes over a process that goes while it is being read.
    found = psutil.process_iter(["ppid", "cmdline"])
    return [
        p for p in found if p.info["ppid"] == pid and "glmon.agent" in (p.info["cmdline"] or ())
    ]


if __name__ == "__main__":
    (agent,) = agents_of(int(sys.argv[1]))
    getattr(agent, sys.argv[2])()

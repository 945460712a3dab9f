import time


def wait_for(condition, timeout_s=60, describe=lambda: ""):
    """The first true result of `condition`. The limit is generous: it only ends a failed test."""
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still waiting after {timeout_s} s\n{describe()}"
        time.sleep(0.05)
    return result

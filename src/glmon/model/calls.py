"""What traced programs' calls tell beyond timings: where they came from, which failed, and more.

Each *subject* here is said once, under an id that is a digest of what identifies it. So an id
means the same to every agent, history and file, and saying it again replaces what was said.
A `Count` tells how often one came up.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from typing import Annotated, NamedTuple, Optional, Union

from glmon.model.frozen import frozen

#: In place of a site's id: no stack was taken of that call, or none could be.
NO_SITE = 0
#: In characters. CUTLASS's run to 13,000.
LONGEST_KERNEL_NAME = 1 << 16
#: Messages and recordings cut other text much shorter.
WholeName = Annotated[str, LONGEST_KERNEL_NAME]


@frozen
class Frame:
    """What is unknown is "" or 0."""

    file: str = ""
    line: int = 0
    function: str = ""
    #: Of native code: the program or library, and the address in its file.
    module: str = ""
    address: int = 0

    def __str__(self) -> str:
        """As short as will do: "train.py:31 in step", "dt_opencl_finish in libdarktable.so"."""
        if self.file:
            place = os.path.basename(self.file) + (f":{self.line}" if self.line else "")
            return f"{place} in {self.function}" if self.function else place
        module = os.path.basename(self.module)
        return f"{self.function} in {module}" if self.function else f"{module}+{self.address:#x}"


@frozen
class Site:
    """Where in the user's own code a call was made. Counted by the calls that it stands for.

    Its amount is the bytes that they moved.
    A native one is said first with only addresses, and again once they have been looked up.
    """

    id: int
    frame: Frame
    #: A few of the user's frames further out, the nearest first.
    callers: tuple[Frame, ...] = ()

    def __str__(self) -> str:
        return str(self.frame)


@frozen
class Failure:
    """Calls that returned one error, in one program. Counted exactly."""

    id: int
    #: As in "clEnqueueNDRangeKernel", -54, "CL_INVALID_WORK_GROUP_SIZE".
    call: str
    code: int
    name: str
    #: Of the first such call.
    site: int = NO_SITE
    #: The kernel that it was about, if any.
    kernel: WholeName = ""
    #: Programs provoke it on purpose, to learn what a driver has.
    probing: bool = False
    #: Of a build, without the source lines that the compiler quoted.
    log: tuple[str, ...] = ()
    options: str = ""
    #: The digest of a build, as in `Build`. Each that fails is a failure apart, up to a limit.
    build: str = ""


@frozen
class Allocation:
    """Device memory of one kind from one site. Counted in objects and bytes, exactly in total.

    Releases count against the site that allocated, so the sum of its counts is what is still held.
    Where a program allocates too fast for every stack to be taken, one with a stack stands for
    others. Those of `NO_SITE` then hold what the estimates miss of the total, over or under.
    """

    id: int
    #: "buffer", "image", "SVM", "USM" or "pipe"; of CUDA, "device", "managed" and so on.
    kind: str
    site: int = NO_SITE
    estimated: bool = False


@frozen
class Pause:
    """A program enqueued, built and waited for nothing between two calls, for 5 ms or more.

    Each has a count of its own, with its exact start and end, and its length as the amount.
    """

    id: int
    #: Names of operations: "finish", "saxpy".
    before: WholeName
    after: WholeName
    before_site: int = NO_SITE
    after_site: int = NO_SITE


@frozen
class Cupti:
    """The copy of NVIDIA's library through which a process's CUDA was traced."""

    path: str
    #: A key of `_CUPTI_OWNERS`.
    origin: str
    #: "13.0". Those before 12.2 do not tell theirs.
    version: Optional[str] = None

    def __str__(self) -> str:
        name = f"CUPTI {self.version}" if self.version else "CUPTI"
        return _CUPTI_OWNERS.get(self.origin, "{}").format(name)


_CUPTI_OWNERS = {
    "program": "the program's own {}",
    "toolkit": "the toolkit's {}",
    "extra": "the cuda extra's {}",
    "listed": "the {} that GLMON_CUPTI names",
}


@frozen
class Life:
    """One traced process, as last known. It has no counts. Its queues have its pid and name."""

    id: int
    pid: int
    name: str
    #: When it began to use an API, and when it was found to have ended.
    start_ns: int
    end_ns: Optional[int] = None
    #: Of the process itself, without its children.
    cpu_ns: Optional[int] = None
    peak_memory_bytes: Optional[int] = None
    #: What it holds, or held as it ended; and the most that it ever held.
    device_bytes: Optional[int] = None
    peak_device_bytes: Optional[int] = None
    #: Both are None if it ended without a word: by SIGKILL or `_exit`, say.
    exit_status: Optional[int] = None
    signal: Optional[int] = None
    #: Where the user's code was on the thread that crashed.
    crash_site: int = NO_SITE
    #: The oldest command that was not seen to end when it did, and where that is usually issued.
    unfinished: WholeName = ""
    unfinished_site: int = NO_SITE
    #: A sentence, with no full stop, for each of the tracer's limits that it went past.
    limits_passed: tuple[str, ...] = ()
    cupti: Optional[Cupti] = None


Subject = Union[Site, Failure, Allocation, Pause, Life]


@frozen
class Subjects:
    """Apart by type, as a message needs them."""

    sites: tuple[Site, ...] = ()
    failures: tuple[Failure, ...] = ()
    allocations: tuple[Allocation, ...] = ()
    pauses: tuple[Pause, ...] = ()
    lives: tuple[Life, ...] = ()

    @classmethod
    def of(cls, subjects: Iterable[Subject]) -> Subjects:
        """The last of each id."""
        latest = {subject.id: subject for subject in subjects}.values()
        return cls(
            tuple(each for each in latest if isinstance(each, Site)),
            tuple(each for each in latest if isinstance(each, Failure)),
            tuple(each for each in latest if isinstance(each, Allocation)),
            tuple(each for each in latest if isinstance(each, Pause)),
            tuple(each for each in latest if isinstance(each, Life)),
        )

    def __iter__(self) -> Iterator[Subject]:
        for group in self.sites, self.failures, self.allocations, self.pauses, self.lives:
            yield from group


class Count(NamedTuple):
    """How often a subject came up in one program, from the first such time to the last."""

    subject: int
    start_ns: int
    end_ns: int
    number: int
    amount: int = 0
    #: The program's: a site's is the one that the calls went to, and any other's is number 0.
    queue: int = 0
    #: A site's alone: what was called there.
    operation: int = 0
    #: For its phase. An allocation's is that in which it was made.
    variant: int = 0


def subject_id(*identity: object) -> int:
    """Never 0, and small enough for JavaScript."""
    import hashlib  # It loads OpenSSL, whose 3 MiB only an agent that meets a program need pay.

    digest = hashlib.blake2b(ascii(identity).encode(), digest_size=6).digest()
    return int.from_bytes(digest, "little") or 1

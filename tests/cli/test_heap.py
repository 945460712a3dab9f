import subprocess
import sys

# The block that stays, at the heap's top, stops free() from giving back those below it.
FREE_BENEATH_A_LIVE_BLOCK = """
import psutil
from glmon.live import monitor

monitor._TRIM_EVERY_S = 0
trimmer = monitor.HeapTrimmer()
blocks = [bytes([1]) * 50_000 for _ in range(1000)]
del blocks[:-1]
before = psutil.Process().memory_info().rss
trimmer.trim_if_due()
print(before - psutil.Process().memory_info().rss)
"""


def test_memory_freed_in_the_middle_of_the_heap_goes_back_to_the_system():
    given_back = int(subprocess.check_output([sys.executable, "-c", FREE_BENEATH_A_LIVE_BLOCK]))
    assert given_back > 25_000_000

"""What differs between operating systems. Callers use these names, and never a system's file."""

import sys

if sys.platform == "win32":
    from glmon.launch.system.windows import *  # noqa: F403
else:
    from glmon.launch.system.posix import *  # noqa: F403

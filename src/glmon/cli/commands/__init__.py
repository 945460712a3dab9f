"""One module per command, each with `configure(parser)` and `run(arguments) -> exit status`.

Only the chosen one is imported. Each imports numpy inside `run`, to keep help quick.
"""

#: What plain `glmon` runs.
DEFAULT = "monitor"

SUMMARIES = {
    "run": "run a program with its OpenCL and CUDA kernels traced",
    "env": "print shell exports that trace the programs started after them",
    "mark": "set a marker, now, in every running glmon of yours",
    "probe": "check an OpenCL device: latency, bandwidth, arithmetic, caches and clock",
    "doctor": "say what this machine can and cannot show, and why",
    "stream": "print a line per sample",
    "record": "record to a file, with no screen",
    "replay": "show a recording on the screen",
    "report": "sum up a recording",
    "export": "convert a recording: Perfetto, CSV, JSON Lines or HTML",
    "diff": "compare two recordings, telling change from noise",
    "completion": "print the completion script for bash, zsh, fish or PowerShell",
    "serve": "serve the metrics for Prometheus to scrape",
}

"""Which process of a parallel job a recorder belongs to, as its launcher tells."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from glmon.model.frozen import frozen

#: Of the row of `states` that holds a `JobRank`.
FIELD = "rank"


@frozen
class JobRank:
    #: From 0.
    number: int
    #: How many the job has. 0 if the launcher does not say.
    size: int = 0
    #: The same for all of them. It may be empty, or the same for a later job.
    job: str = ""


class _Launcher(NamedTuple):
    """Names of variables."""

    rank: str
    size: str
    #: It counts only if this is set too.
    sign: str = ""
    #: With Slurm's job, this names its own. Under mpirun, Slurm's step differs from host to host.
    job: str = ""


#: The innermost first: torchrun under srun, or mpirun in a Slurm job, leaves the outer one's set.
_LAUNCHERS = (
    _Launcher("RANK", "WORLD_SIZE", sign="TORCHELASTIC_RUN_ID"),
    _Launcher("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", job="PMIX_NAMESPACE"),
    # MPICH and Intel MPI.
    _Launcher("PMI_RANK", "PMI_SIZE"),
    # Slurm sets SLURM_PROCID in a batch script too. Only what srun starts has a step.
    _Launcher("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", sign="SLURM_STEP_ID", job="SLURM_STEP_ID"),
    _Launcher("PMIX_RANK", "", job="PMIX_NAMESPACE"),
    # Others that start PyTorch's processes, such as DeepSpeed.
    _Launcher("RANK", "WORLD_SIZE", sign="WORLD_SIZE"),
)


def rank_in(environment: Mapping[str, str]) -> JobRank | None:
    def number(name: str) -> int | None:
        text = environment.get(name, "")
        return int(text) if re.fullmatch("[0-9]{1,9}", text) else None

    for launcher in _LAUNCHERS:
        rank = number(launcher.rank)
        if rank is not None and (launcher.sign or launcher.rank) in environment:
            job = ".".join(filter(None, map(environment.get, ("SLURM_JOB_ID", launcher.job))))
            return JobRank(rank, number(launcher.size) or 0, job)
    return None


def name_for(path: str, host: str, rank: JobRank | None) -> str:
    """As in run-node7-rank3.glmon, for run.glmon."""
    stem, suffix = os.path.splitext(path)
    # Without dots, so that a rotation's number goes after all of it.
    words = [stem, re.sub(r"[^\w-]", "_", host), *([f"rank{rank.number}"] if rank else [])]
    return "-".join(words) + suffix

"""CPU affinity: divide the cores among jobs that run side by side."""

import os


def take_share_of_cores(index: int, jobs: int) -> None:
    """Pin this thread, and whatever it starts from now on, to the cores of job `index` of `jobs`.

    XLA starts a thread for every core that it may use, so jobs that all see every core keep
    waiting for each other's threads. With more jobs than cores, or outside Linux, nothing changes.
    """
    if hasattr(os, "sched_getaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        if jobs <= len(cores):
            os.sched_setaffinity(0, cores[index % jobs :: jobs])

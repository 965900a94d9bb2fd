import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import run_python
from tokenbook.core.cores import take_share_of_cores

pytestmark = pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="Linux alone pins")


@pytest.mark.parametrize("jobs", [1, 2, 3, 5, 6])
def test_the_shares_are_even_and_use_each_core_once(monkeypatch, jobs):
    cores, shares = {1, 4, 5, 9, 12}, []
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: cores)
    monkeypatch.setattr(os, "sched_setaffinity", lambda _, share: shares.append(share))
    for index in range(jobs):
        take_share_of_cores(index, jobs)
    if jobs > len(cores):
        assert not shares
    else:
        assert sorted(core for share in shares for core in share) == sorted(cores)
        assert max(map(len, shares)) - min(map(len, shares)) <= 1


@pytest.mark.usefixtures("every_core")
def test_a_threads_children_keep_to_its_share_and_other_threads_do_not():
    cores = os.sched_getaffinity(0)

    def child():
        take_share_of_cores(0, len(cores))
        return run_python("-c", "import os; print(*os.sched_getaffinity(0))").stdout.split()

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(child).result() == [str(min(cores))]
    assert os.sched_getaffinity(0) == cores

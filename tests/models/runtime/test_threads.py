import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from virtface_models.cpus import cgroup_quotas
from virtface_models.errors import NoFace
from virtface_models.labelled.bulk import each_result
from virtface_models.limits import Budget
from virtface_models.runtime.batching import Batching


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_results_come_in_order_with_errors_in_place():
    def halve(number):
        if number % 2:
            raise NoFace("odd")
        return number // 2

    steps = []
    results = list(each_result(halve, range(100), threads=3, progress=lambda *step: steps.append(step)))
    assert results[::2] == [(number, number // 2) for number in range(0, 100, 2)]
    assert all(isinstance(error, NoFace) and error.__traceback__ is None for _, error in results[1::2])
    assert steps == [(done, 100) for done in range(1, 101)]


def test_bulk_work_runs_little_ahead_and_stops_on_a_fault():
    started = []
    results = each_result(lambda number: started.append(number) or 1 / (5 - number), range(10_000), threads=2)
    with pytest.raises(ZeroDivisionError):
        list(results)
    assert len(started) < 30


def test_a_budget_is_never_overdrawn_and_always_returned():
    budget, held, peaks = Budget(100), [], []

    def hold(pixels):
        with budget.reserve(pixels):
            held.append(min(pixels, 100))
            peaks.append(sum(held))
            time.sleep(0.001)
            held.remove(min(pixels, 100))
            raise NoFace("none")

    assert len(list(each_result(hold, [10, 60, 30, 500, 45, 100] * 20, threads=8))) == 120
    assert max(peaks) == 100


def test_calls_that_wait_are_joined_into_fixed_sizes_and_each_gets_its_own_rows():
    batches, gate = [], threading.Event()

    def network(batch):
        batches.append(batch.shape)
        gate.wait(60)
        return batch * 2

    network.name = "doubling"
    batching = Batching({1: network, 4: network})
    inputs = [np.full((1 + n % 2, 3), n, np.float32) for n in range(7)] + [np.ones((1, 3), np.float32)]
    with ThreadPoolExecutor(8) as pool:
        outputs = [pool.submit(batching, inputs[0])]
        wait_until(lambda: batches)
        outputs += [pool.submit(batching, batch) for batch in inputs[1:]]
        wait_until(lambda: len(batching._waiting) == 7)
        gate.set()
    assert all(np.array_equal(output.result(), batch * 2) for output, batch in zip(outputs, inputs, strict=True))
    assert batches == [(1, 3), (4, 3), (4, 3), (4, 3)]


def test_a_failed_batch_fails_its_callers_only():
    def network(batch):
        return np.ones(1) * (1 // int(batch[0, 0]))

    network.name = "dividing"
    batching = Batching({1: network})
    with pytest.raises(ZeroDivisionError):
        batching(np.zeros((1, 1)))
    assert batching(np.ones((1, 1))) == [1]


@pytest.mark.parametrize(
    ("membership", "files", "quotas"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, [1.5]),
        ("0::/", {"cpu.max": "max 100000"}, []),
        ("0::/pod/box", {"pod/cpu.max": "200000 100000", "pod/box/cpu.max": "max 100000"}, [2]),
        ("4:cpu,cpuacct:/docker/1", {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, [0.5]),
        ("4:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
        ("nonsense", {"cpu.max": "1 0"}, []),
    ],
)
def test_a_containers_quota_is_read(tmp_path, membership, files, quotas):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cgroup_quotas(tmp_path, tmp_path / "membership") == quotas

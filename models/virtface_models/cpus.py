"""How many cores this process may really use."""

import math
import os
from contextlib import suppress
from pathlib import Path


def available_cpus() -> int:
    """The fewest of the host's cores, this process's affinity and its container's quota (rounded up)."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, math.ceil(min([cores, *cgroup_quotas()])))


def cgroup_quotas(mount: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> list[float]:
    """In cores. A limit on any group above ours binds us too."""
    groups, quotas = [], []
    with suppress(OSError):
        for line in membership.read_text().splitlines():
            controllers, _, path = line.partition(":")[2].partition(":")
            if not controllers or "cpu" in controllers.split(","):
                own = Path(path.lstrip("/"))
                groups += [mount / ("cpu" if controllers else "") / group for group in (own, *own.parents)]
    for group in groups:
        # An unlimited group says "max" in version 2 and -1 in version 1.
        with suppress(OSError, ValueError, ZeroDivisionError):
            quota, period = (group / "cpu.max").read_text().split()
            quotas.append(int(quota) / int(period))
        with suppress(OSError, ValueError, ZeroDivisionError):
            quota, period = ((group / f"cpu.cfs_{name}_us").read_text() for name in ("quota", "period"))
            quotas.append(int(quota) / int(period))
    return [quota for quota in quotas if quota > 0]

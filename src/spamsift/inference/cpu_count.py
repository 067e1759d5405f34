"""The number of CPUs that this process can use, given its affinity mask and cgroup quotas."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# Relative to /sys/fs/cgroup: the files that contain a quota and its period, in cgroup v2 and v1.
_QUOTA_FILES = {"": ("cpu.max",), "cpu": ("cpu.cfs_quota_us", "cpu.cfs_period_us")}


def get_cpu_count(root_directory: Path = Path("/")) -> int:
    return min([os.process_cpu_count() or 1, *map(math.ceil, _read_cpu_quotas(root_directory))])


def _read_cpu_quotas(root_directory: Path) -> Iterator[float]:
    """Yield the quota, in CPUs, of this process's cgroup and of each ancestor that has one."""
    try:
        memberships = os.fsdecode((root_directory / "proc/self/cgroup").read_bytes()).splitlines()
    except OSError:  # not Linux
        return
    for membership in memberships:
        _, controllers, cgroup_name = membership.split(":", 2)
        cgroup_path = Path(cgroup_name.lstrip("/"))
        for controller in _QUOTA_FILES.keys() & controllers.split(","):
            for path in (cgroup_path, *cgroup_path.parents):
                directory = root_directory / "sys/fs/cgroup" / controller / path
                with suppress(OSError):  # a container mounts its own cgroup as the root
                    contents = [(directory / name).read_text() for name in _QUOTA_FILES[controller]]
                    quota, period = " ".join(contents).split()
                    if quota.isdigit():  # "max" and "-1" mean unlimited
                        yield int(quota) / int(period)

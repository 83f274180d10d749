"""How much memory is left under the tightest limit, and refusals before any allocation."""

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path

from gpjx.core.devices import current_device

BYTES_PER_FLOAT = 8
NEGLIGIBLE_BYTES = 2**27
"""Any machine has this much to spare, and asking it would slow small calls."""
COPIES_OF_DRAWS = 4
"""Random bits, deviates, their transform and the result may all be alive at once."""

CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")
CGROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}
"""By controller, for versions 2 and 1: the limit, the use, and the part that is only a cache."""


def available_bytes() -> int:
    """What the current device can still allocate."""
    statistics = current_device().memory_stats() or {}  # A CPU reports none.
    if statistics.get("bytes_limit"):
        return statistics["bytes_limit"] - statistics.get("bytes_in_use", 0)
    import psutil

    rooms = [psutil.virtual_memory().available, *_room_in_cgroups()]
    if hasattr(psutil, "RLIMIT_AS"):  # Elsewhere `ulimit` is not enforced.
        process = psutil.Process()
        used = process.memory_info()
        for resource, size in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            limit, _ = process.rlimit(resource)
            if limit != psutil.RLIM_INFINITY:
                rooms.append(limit - size)
    return max(min(rooms), 0)


def _room_in_cgroups() -> Iterator[int]:
    """What is left in each control group that holds this process: a container or a batch job."""
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else ():
        _, controller, place = line.split(":", 2)
        if controller not in CGROUP_FILES:
            continue
        limit_file, use_file, cache_key = CGROUP_FILES[controller]
        own = Path(place.lstrip("/"))
        for group in (CGROUPS / controller / each for each in (own, *own.parents)):
            with contextlib.suppress(OSError, ValueError):  # It is not visible, or says "max".
                limit = int((group / limit_file).read_text())
                use = int((group / use_file).read_text())
                words = (group / "memory.stat").read_text().split()
                yield limit - use + int(dict(zip(words[::2], words[1::2])).get(cache_key, 0))


def require_memory(floats: float, what: str, remedy: str) -> None:
    """Refuse work whose float64 values cannot fit on the current device."""
    needed = BYTES_PER_FLOAT * floats
    if needed >= NEGLIGIBLE_BYTES and needed > (available := available_bytes()):
        raise ValueError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, but {available / 1e9:,.1f} GB "
            f"is available. {remedy}"
        )


def require_room_for_draws(values: int) -> None:
    require_memory(COPIES_OF_DRAWS * values, "This many draws", "Draw them in batches.")


class Budget:
    """Memory that jobs in several threads share. One waits until it fits, or until it is alone."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._reserved = 0.0
        self._total = 0

    @contextlib.contextmanager
    def reserving(self, floats: int) -> Iterator[None]:
        needed = BYTES_PER_FLOAT * floats
        if needed < NEGLIGIBLE_BYTES:
            yield
            return
        with self._changed:
            self._changed.wait_for(
                lambda: not self._reserved or self._reserved + needed <= self._total
            )
            if not self._reserved:
                self._total = available_bytes()
            self._reserved += needed
        try:
            yield
        finally:
            with self._changed:
                self._reserved -= needed
                self._changed.notify_all()

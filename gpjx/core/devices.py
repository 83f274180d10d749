"""The device that new work goes to, and how much memory it has."""

import jax

BYTES_PER_FLOAT = 8
NEGLIGIBLE_BYTES = 2**28
"""Any machine has this much to spare, and asking it would slow small calls."""


def default_device() -> jax.Device | str | None:
    """What `jax.default_device` has set, if anything."""
    return jax.config.jax_default_device  # type: ignore[attr-defined]


def on_cpu() -> bool:
    """Whether new work goes to a CPU."""
    device = default_device() or jax.default_backend()
    return getattr(device, "platform", device) == "cpu"


def require_memory(floats: float, what: str, remedy: str) -> None:
    """Refuse, before any allocation, work whose float64 values cannot fit on the default device."""
    needed = BYTES_PER_FLOAT * floats
    if needed < NEGLIGIBLE_BYTES:
        return
    import psutil

    statistics = jax.local_devices()[0].memory_stats() or {}  # A CPU reports none.
    available = statistics.get("bytes_limit") or psutil.virtual_memory().available
    if needed > available:
        raise ValueError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, but {available / 1e9:,.1f} GB "
            f"is available. {remedy}"
        )

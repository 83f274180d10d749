"""The device that new work goes to."""

import jax


def current_device() -> jax.Device:
    """The one that `jax.default_device` has set, or else the first."""
    chosen = jax.default_device.value
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


def on_cpu() -> bool:
    chosen = jax.default_device.value or jax.default_backend()
    return getattr(chosen, "platform", chosen) == "cpu"

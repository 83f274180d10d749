"""Imports that belong to an extra."""

import importlib
from types import ModuleType


def need(module: str, extra: str) -> ModuleType:
    """Import a module, or say which of gpjx's extras installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(
            f"This feature needs {package}. Install gpjx's {extra} extra: "
            f'pip install ".[{extra}]" in its checkout.'
        ) from error

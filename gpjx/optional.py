"""Imports that belong to an extra."""

import importlib
from types import ModuleType


def need(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This feature needs {module.partition('.')[0]}. Install gpjx's {extra} extra: "
            f'pip install ".[{extra}]" in its checkout.'
        ) from error

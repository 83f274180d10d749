"""Plain data as bytes: a NumPy .npz archive of arrays and one JSON text. Nothing is pickled."""

import io
import json
from typing import Any

import numpy as np


def dumps(record: Any) -> bytes:
    """Dicts, sequences, text, numbers and None, with arrays anywhere among them."""
    arrays: dict[str, Any] = {}

    def reference(array: Any) -> dict[str, str]:
        arrays[name := f"a{len(arrays)}"] = np.asarray(array)
        return {"$array": name}

    text = json.dumps(record, default=reference)
    np.savez(file := io.BytesIO(), record=np.frombuffer(text.encode(), np.uint8), **arrays)
    return file.getvalue()


def loads(data: bytes) -> Any:
    """The inverse of `dumps`. Sequences come back as tuples, and floats as float64."""

    def frozen(value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(frozen, value))
        return np.float64(value) if isinstance(value, float) else value

    with np.load(io.BytesIO(data), allow_pickle=False) as archive:

        def resolve(node: dict[str, Any]) -> Any:
            return (
                archive[node["$array"]][()]
                if "$array" in node
                else {k: frozen(v) for k, v in node.items()}
            )

        return frozen(json.loads(archive["record"].tobytes(), object_hook=resolve))

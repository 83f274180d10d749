"""Plain data as bytes: a NumPy .npz archive of arrays and one JSON text. Nothing is pickled."""

import io
import json

import numpy as np

ARRAY = "$array"
"""In the JSON, `{ARRAY: name}` stands for the archive's member of that name."""


def dumps(record: object) -> bytes:
    """Write dicts, sequences, text, numbers and None, with arrays anywhere among them."""
    arrays: dict[str, np.ndarray] = {}

    def refer_to(array: object) -> dict[str, str]:
        name = f"a{len(arrays)}"
        arrays[name] = np.asarray(array)
        return {ARRAY: name}

    text = json.dumps(record, default=refer_to)
    file = io.BytesIO()
    np.savez(file, record=np.frombuffer(text.encode(), np.uint8), **arrays)  # type: ignore[arg-type]
    return file.getvalue()


def loads(data: bytes) -> object:
    """The inverse of `dumps`. Sequences come back as tuples, and floats as float64."""
    with np.load(io.BytesIO(data), allow_pickle=False) as archive:

        def resolve(node: dict[str, object]) -> object:
            if ARRAY in node:
                return archive[node[ARRAY]][()]
            return {key: _frozen(value) for key, value in node.items()}

        return _frozen(json.loads(archive["record"].tobytes(), object_hook=resolve))


def _frozen(value: object) -> object:
    if isinstance(value, list):
        return tuple(map(_frozen, value))
    return np.float64(value) if isinstance(value, float) else value

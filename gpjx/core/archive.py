"""Plain data as bytes: a NumPy .npz archive of arrays and one JSON text. Nothing is pickled."""

import hashlib
import io
import json
import zipfile
from collections.abc import Mapping

import numpy as np

ARRAY = "$array"
"""In the JSON, `{ARRAY: name}` stands for the archive's member of that name."""
RECORD = "record"
DIGEST = "digest"
MOST_EXPANSION = 1100
"""Deflate shrinks nothing more than 1,032 times, so a member that claims more is damaged."""


def dumps(record: object) -> bytes:
    """Write dicts, sequences, text, numbers and None, with arrays anywhere among them."""
    members: dict[str, np.ndarray] = {}

    def refer_to(array: object) -> dict[str, str]:
        name = f"a{len(members)}"
        members[name] = np.asarray(array)
        return {ARRAY: name}

    text = json.dumps(record, default=refer_to)
    members[RECORD] = np.frombuffer(text.encode(), np.uint8)
    members[DIGEST] = np.frombuffer(_digest(members), np.uint8)
    file = io.BytesIO()
    np.savez(file, **members)  # type: ignore[arg-type]
    return file.getvalue()


def loads(data: bytes) -> object:
    """The inverse of `dumps`."""
    return record_in(unpack(data))


def unpack(data: bytes) -> dict[str, np.ndarray]:
    """An archive's members, by name."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        entries = archive.infolist()
        if sum(entry.file_size for entry in entries) > MOST_EXPANSION * len(data):
            raise ValueError("The archive claims to hold more than it can.")
        return {each.filename.removesuffix(".npy"): _array(archive.read(each)) for each in entries}


def record_in(members: Mapping[str, np.ndarray]) -> object:
    """What was written. Sequences come back as tuples, and floats as float64."""

    def resolve(node: dict[str, object]) -> object:
        if ARRAY in node:
            return members[str(node[ARRAY])][()]
        return {key: _frozen(value) for key, value in node.items()}

    return _frozen(json.loads(members[RECORD].tobytes(), object_hook=resolve))


def is_unedited(members: Mapping[str, np.ndarray]) -> bool:
    """A zip's checksums are renewed by whatever rewrites it, but the digest is not."""
    return DIGEST in members and members[DIGEST].tobytes() == _digest(members)


def _digest(members: Mapping[str, np.ndarray]) -> bytes:
    digest = hashlib.sha256()
    for name in sorted(members.keys() - {DIGEST}):
        array = members[name]
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.digest()


def _array(content: bytes) -> np.ndarray:
    """Read a .npy file. `np.load` would first allocate whatever its header claims."""
    file = io.BytesIO(content)
    np.lib.format.read_magic(file)
    shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(file)
    values = np.frombuffer(content, dtype, offset=file.tell()).copy()
    return values.reshape(shape, order="F" if is_fortran else "C")


def _frozen(value: object) -> object:
    if isinstance(value, list):
        return tuple(map(_frozen, value))
    return np.float64(value) if isinstance(value, float) else value

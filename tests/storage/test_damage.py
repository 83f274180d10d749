"""Seeded edits of saved files. Each gives the right posterior or a `ValueError`."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import oracle
import pytest
from numpy.testing import assert_array_equal

import gpjx
from gpjx.core import archive

FORMATS = Path(__file__).parent / "formats"
EDITS = 300
STRANGE = [None, -1, 0, 2, 10**18, 1e300, "text", [], {}, [[1]], True]


@pytest.fixture
def saved(tmp_path):
    x, y = oracle.sine(20)
    path = tmp_path / "whole.npz"
    gpjx.save([gpjx.GP().fit(x, y), gpjx.linear_regression(x, y)], path)
    return path.read_bytes()


def packed(members, write=np.savez):
    file = io.BytesIO()
    write(file, **members)
    return file.getvalue()


def edit_bytes(content, random):
    start = random.integers(len(content))
    stop = start + random.choice([0, 1, 1, 1, 4, 64, len(content)])
    return content[:start] + random.bytes(random.choice([0, 1, 1, 1, 4])) + content[stop:]


def edit_compressed(content, random):
    return edit_bytes(packed(archive.unpack(content), np.savez_compressed), random)


def edit_record(content, random):
    """Replace or drop one value, at any depth."""
    members = archive.unpack(content)
    record = json.loads(members["record"].tobytes())
    node = record
    while True:
        key = random.choice(list(node)) if isinstance(node, dict) else random.integers(len(node))
        if not (isinstance(node[key], dict | list) and node[key]) or random.random() < 0.1:
            break
        node = node[key]
    node[key] = STRANGE[random.integers(len(STRANGE))]
    if random.random() < 0.2:
        del node[key]
    return packed(members | {"record": np.frombuffer(json.dumps(record).encode(), np.uint8)})


def edit_array(content, random):
    members = archive.unpack(content)
    name = random.choice(list(members))
    array = members.pop(name)
    edits = [array.ravel()[1:], array + 1, array.astype(np.float32), array[None], np.flip(array)]
    if random.random() < 0.9:
        members[name] = edits[random.integers(len(edits))]
    return packed(members)


def reread(content, folder):
    """Everything that a loaded file holds, as the members of a file saved from it."""
    path = folder / "file.npz"
    path.write_bytes(content)
    posteriors = gpjx.load(path)
    gpjx.save(posteriors, path)
    return archive.unpack(path.read_bytes())["digest"]


def check_edits(content, edit, folder, count):
    expected = reread(content, folder)
    random = np.random.default_rng(0)
    refused = 0
    for _ in range(count):
        edited = edit(content, random)
        try:
            found = reread(edited, folder)
        except ValueError:
            refused += 1
        else:
            assert_array_equal(found, expected)
    assert refused > count / 2


@pytest.mark.parametrize("edit", [edit_bytes, edit_compressed, edit_record, edit_array])
def test_an_edited_file_is_right_or_refused(saved, edit, tmp_path):
    check_edits(saved, edit, tmp_path, EDITS)


@pytest.mark.parametrize("version", [1, 2])
def test_a_damaged_file_of_an_older_format_is_right_or_refused(version, tmp_path):
    content = (FORMATS / f"version-{version}.npz").read_bytes()
    check_edits(content, edit_bytes, tmp_path, EDITS // 3)


def test_a_header_cannot_ask_for_memory(tmp_path):
    header = io.BytesIO()
    fields = {"descr": "<f8", "fortran_order": False, "shape": (10**15,)}
    np.lib.format.write_array_header_1_0(header, fields)
    with zipfile.ZipFile(tmp_path / "file.npz", "w") as file:
        file.writestr("record.npy", header.getvalue())
    with pytest.raises(ValueError, match="not a whole gpjx file"):
        gpjx.load(tmp_path / "file.npz")

import os
import pickle
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pandas as pd
import pytest
from formats import write
from numpy.testing import assert_allclose, assert_array_equal

import gpjx
from gpjx import kernels as gk
from gpjx.core import archive

X, Y = oracle.sine(20)
FORMATS = Path(__file__).parent / "formats"


def bump(s, t, width):
    return jnp.exp(-(((s - t) / width) ** 2))


def every_kind():
    when = pd.Series(pd.date_range("2020-01-01", periods=20, tz="Asia/Tokyo"), name="when")
    group = pd.Series(list("ab" * 10), name="group")
    dated = gpjx.GP(gk.ReLU(knots=when[[5, 12]]), mean=2.0)
    product = gk.RBF(lengthscale=[1, 2]) * gk.Periodic(columns=0) + gk.Linear()
    return [
        gpjx.GP().fit(X, Y),
        dated.condition(when, np.where(X < 1, np.nan, Y), yerr=0.3, weights=X, covariates=group),
        gpjx.GP(product, sigma=1.0).condition(np.c_[X, X % 2], Y),
        gpjx.GP().marginalize(X, Y, gamma=[0.5, 1, 3, 9]),
        gpjx.linear_regression(pd.DataFrame({"x": X, "group": group}), Y),
    ]


def answers(posteriors):
    *curves, line = posteriors
    new = pd.DataFrame({"x": [1.0], "group": ["b"]})
    predictions = [
        *(posterior.predict() for posterior in curves),
        line.predict(new),
        line.coefficients,
    ]
    return np.hstack([np.ravel(prediction.interval(0.9)) for prediction in predictions])


def test_identical_answers_in_a_new_process(tmp_path):
    posteriors = every_kind()
    gpjx.save(posteriors, tmp_path / "all")
    with jax.enable_x64(True):  # Pickled with JAX arrays inside, and read with the mode off.
        (tmp_path / "pickle").write_bytes(pickle.dumps(gpjx.load(tmp_path / "all")))
    script = f"""
import pickle, sys; sys.path[:0] = {sys.path!r}
import gpjx, numpy as np, test_storage
both = gpjx.load("all"), pickle.load(open("pickle", "rb"))
np.save("answers", [test_storage.answers(each) for each in both])
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)
    assert_array_equal(np.load(tmp_path / "answers.npy"), [answers(posteriors)] * 2)
    for before, after in zip(posteriors[:2], gpjx.load(tmp_path / "all")):
        assert before.summary() == after.summary()
        assert before.predict().to_frame().equals(after.predict().to_frame())


@pytest.mark.parametrize("version", range(1, gpjx.storage.VERSION + 1))
def test_every_format_still_opens(version):
    saved, fresh = gpjx.load(FORMATS / f"version-{version}.npz"), every_kind()
    assert_allclose(answers(saved), answers(fresh), rtol=1e-4)
    assert saved[0].summary().splitlines()[:3] == fresh[0].summary().splitlines()[:3]
    assert saved[1].predict().to_frame().index.equals(pd.RangeIndex(20))


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_a_released_file_gives_the_answers_of_its_release(release):
    saved = write.load(FORMATS / f"release-{release}.npz")
    assert_allclose(write.answers(saved), np.load(FORMATS / f"answers-{release}.npy"), rtol=1e-8)
    with pytest.raises(ValueError, match="Series 0 failed"):
        saved[-1].predict()


def test_functions_are_supplied_again(tmp_path):
    path = tmp_path / "custom.npz"
    posterior = gpjx.GP(gk.Custom(bump, width=2.0), sigma=1.0, mean=jnp.cos).condition(X, Y)
    gpjx.save(posterior, path)
    assert_array_equal(gpjx.load(path, bump, mean=jnp.cos).predict().mean, posterior.predict().mean)
    for functions, mean, message in (
        ((), jnp.cos, "Custom"),
        (bump, None, "mean"),
        (bump, jnp.sin, "other values"),
    ):
        with pytest.raises(ValueError, match=message):
            gpjx.load(path, functions, mean=mean)


def test_files_that_are_not_ours_or_not_whole(tmp_path):
    whole, path = (FORMATS / "version-1.npz").read_bytes(), tmp_path / "file.npz"
    np.savez(path, a=X)
    flipped = whole[:200] + bytes([whole[200] ^ 1]) + whole[201:]
    for content in (
        path.read_bytes(),
        b"",
        whole[:-30],
        whole[:3],
        flipped,
        b"x,y\n1,2\n",
        pickle.dumps([1]),
    ):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a whole gpjx file"):
            gpjx.load(path)
    path.write_bytes(archive.dumps({"format": "gpjx", "version": 99}))
    with pytest.raises(ValueError, match="newer format version 99"):
        gpjx.load(path)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    path, posterior = tmp_path / "model.npz", gpjx.linear_regression(X, Y)
    gpjx.save(posterior, path)
    path.chmod(0o600)
    gpjx.save(posterior, path)
    before = path.read_bytes()

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="No space"):
        gpjx.save(gpjx.linear_regression(X, -Y), path)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == before
    assert path.stat().st_mode & 0o777 == 0o600


DAYS = pd.date_range("2020-03-20", periods=20, name="day")
INDEXES = {
    "range": pd.RangeIndex(5, 25, name="row"),
    "text": pd.Index([*"abcdefghijklmnopqrs", None]),
    "mixed": pd.Index([*range(19), "total"]),
    "zoned": DAYS.tz_localize("Europe/Paris"),
    "periods": DAYS.to_period("W-TUE"),
    "dates": pd.Index(DAYS.date),
    "bins": pd.CategoricalIndex(pd.cut(X, 3)),
    "levels": pd.MultiIndex.from_product([["a", "b"], DAYS[:10]], names=["site", "day"]),
}


@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
def test_the_index_survives(index, tmp_path):
    posterior = gpjx.GP(sigma=1.0).condition(X, pd.Series(Y, index))
    for _ in range(2):
        gpjx.save(posterior, tmp_path / "file")
        posterior = gpjx.load(tmp_path / "file")
    restored = posterior.predict().to_frame().index
    assert restored.equals(index) and restored.names == index.names


def test_named_lengthscales_go_to_their_columns_and_are_saved(tmp_path):
    frame, gp = pd.DataFrame({"a": X, "b": X % 2}), gpjx.GP(gk.RBF(lengthscale=[1, 5]), sigma=1.0)
    named = gpjx.GP(gk.RBF(lengthscale=pd.Series({"b": 5, "a": 1})), sigma=1.0)
    gpjx.save(named.condition(frame, Y), tmp_path / "file")
    assert_allclose(
        gpjx.load(tmp_path / "file").predict().mean, gp.condition(frame, Y).predict().mean
    )
    with pytest.raises(ValueError, match=r"lengthscale is for \['b', 'a'\]"):
        named.condition(frame.rename(columns={"b": "c"}), Y)


def keys(record):
    """Every key of a record, with the keys that lead to it."""
    if isinstance(record, tuple):
        return set().union(*map(keys, record))
    if isinstance(record, dict):
        return {*record, *(f"{key}.{inner}" for key in record for inner in keys(record[key]))}
    return set()


def test_save_writes_the_keys_of_its_format_version(tmp_path):
    gpjx.save(every_kind(), tmp_path / "file")
    kept = FORMATS / f"version-{gpjx.storage.VERSION}.npz"
    now, then = (archive.loads(path.read_bytes()) for path in (tmp_path / "file", kept))
    assert keys(now) == keys(then)


@pytest.mark.parametrize(
    "index",
    [
        DAYS.tz_localize("Europe/Paris").astype("timestamp[us, tz=Europe/Paris][pyarrow]"),
        pd.Index([*range(2**60, 2**60 + 19), None], dtype="Int64"),
        pd.Index([*range(2**60, 2**60 + 19), None], dtype="int64[pyarrow]"),
        pd.Index([*range(2**63, 2**63 + 20)], dtype="UInt64"),
        pd.Index([*"abcdefghijklmnopqrst"], dtype="large_string[pyarrow]"),
    ],
    ids=lambda index: str(index.dtype),
)
def test_arrow_and_nullable_labels_survive(index, tmp_path):
    gpjx.save(gpjx.GP(sigma=1.0).condition(X, pd.Series(Y, index)), tmp_path / "file")
    restored = gpjx.load(tmp_path / "file").predict().to_frame().index
    assert list(map(str, restored)) == list(map(str, index))
    assert restored[0] == index[0]


def test_a_list_with_different_functions_loads(tmp_path):
    def decay(s, t, length):
        return jnp.exp(-abs(s - t) / length)

    posteriors = [
        gpjx.GP(gk.Custom(bump, width=2.0), sigma=1.0, mean=jnp.cos).condition(X, Y),
        gpjx.GP(gk.Custom(decay, length=2.0), sigma=1.0, mean=jnp.sin).condition(X, Y),
    ]
    gpjx.save(posteriors, tmp_path / "file")
    restored = gpjx.load(tmp_path / "file", [bump, decay], mean=[jnp.cos, jnp.sin])
    for before, after in zip(posteriors, restored, strict=True):
        assert_array_equal(after.predict().mean, before.predict().mean)


def test_a_read_only_file_is_not_replaced(tmp_path):
    path = tmp_path / "file"
    path.write_text("kept")
    path.chmod(0o444)
    with pytest.raises(PermissionError, match="read-only"):
        gpjx.save(gpjx.linear_regression(X, Y), path)
    assert path.read_text() == "kept"


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="There are no named pipes here")
def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(PermissionError, match="regular file"):
        gpjx.save(gpjx.linear_regression(X, Y), tmp_path / "pipe")
    assert (tmp_path / "pipe").is_fifo()

"""`save` and `load`: whole files, or a clear error."""

import errno
import os
import secrets
import shutil
import stat
from collections.abc import Sequence
from pathlib import Path
from typing import cast

from gpjx.core import archive
from gpjx.core.precision import boundary
from gpjx.kernels.base import KernelFunction
from gpjx.model.specification import MeanFunction
from gpjx.posterior.linear import LinearPosterior
from gpjx.posterior.posterior import Posterior
from gpjx.storage.read import MissingFunctionError, Saved, Supplied, read_posterior
from gpjx.storage.records import FORMAT, VERSION, FileRecord
from gpjx.storage.upgrade import upgrade
from gpjx.storage.write import posterior_record

FIRST_WITH_DIGEST = 3


@boundary
def save(
    posterior: Posterior | LinearPosterior | Sequence[Posterior | LinearPosterior],
    path: str | os.PathLike[str],
) -> None:
    """Write a posterior, or a sequence of them, to a file that every later release will open.

    The file appears whole or not at all. That of a GP holds its training data.

    Example:
        gpjx.save(gpjx.GP().fit(x, y), "model.npz")
    """
    record = FileRecord(format=FORMAT, version=VERSION, posterior=posterior_record(posterior))
    _write_whole(archive.dumps(record), Path(path).resolve())


def _write_whole(content: bytes, path: Path) -> None:
    """Write a draft beside the file, and then put it in the file's place."""
    _require_replaceable(path)
    draft = path.with_name(f".{secrets.token_hex(8)}.gpjx-draft")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:  # The user knows nothing of the draft's name.
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def _require_replaceable(path: Path) -> None:
    """A rename would pass over a file's protection, and would destroy a pipe or a device."""
    if not path.exists() or path.is_dir():
        return
    if not path.is_file():
        raise PermissionError(errno.EPERM, "Only a regular file can be replaced", str(path))
    has_write_bit = path.stat().st_mode & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH)
    if not (has_write_bit and os.access(path, os.W_OK)):  # `access` lets root write anything.
        raise PermissionError(errno.EACCES, "The file is read-only", str(path))


@boundary
def load(
    path: str | os.PathLike[str],
    functions: KernelFunction | Sequence[KernelFunction] = (),
    *,
    mean: MeanFunction | Sequence[MeanFunction] | None = None,
) -> Saved:
    """Read what `save` wrote. No code in the file can run, so it holds no functions.

    Args:
        path: The file.
        functions: Those of any `Custom` kernels, in the kernel's order. If the posteriors of a
            list have different ones, give those of each in turn.
        mean: The mean function, if the model had one. For a list there may be several.

    Returns:
        The posterior or, if a sequence was saved, a list.

    Example:
        posterior = gpjx.load("model.npz")
    """
    content = Path(path).read_bytes()
    not_ours = ValueError(
        f"{path} is not a whole gpjx file: it is truncated, damaged or of another kind."
    )
    try:
        members = archive.unpack(content)
        record = cast(FileRecord, archive.record_in(members))
        is_ours = record["format"] == FORMAT
        version = int(record["version"])
    except Exception:  # zipfile, its codecs, NumPy and json each have errors of their own.
        raise not_ours from None
    if not is_ours:
        raise not_ours
    if version > VERSION:
        raise ValueError(
            f"{path} has the newer format version {version}, but this gpjx reads up to "
            f"{VERSION}. Upgrade gpjx."
        )
    has_digest = version >= FIRST_WITH_DIGEST or archive.DIGEST in members
    if has_digest and not archive.is_unedited(members):
        raise not_ours
    supplied = Supplied(
        kernels=[functions] if callable(functions) else list(functions),
        means=mean if isinstance(mean, Sequence) else [mean],
    )
    try:
        return read_posterior(upgrade(record["posterior"], version), supplied)
    except MissingFunctionError as missing:
        raise ValueError(f"{path} was saved with {missing}.") from None
    except (LookupError, TypeError, AttributeError, ArithmeticError) as error:
        if has_digest:  # The file is sound, so the cause lies elsewhere.
            raise
        raise not_ours from error

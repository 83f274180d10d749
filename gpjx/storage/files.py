"""`save` and `load`: whole files, or a clear error."""

import os
import secrets
import shutil
import zipfile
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

UNREADABLE = (
    zipfile.BadZipFile,
    ValueError,
    LookupError,
    EOFError,
    OSError,
    TypeError,
    RuntimeError,
)
"""What zipfile, NumPy and json raise for bytes that are not what they expect."""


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


@boundary
def load(
    path: str | os.PathLike[str],
    functions: KernelFunction | Sequence[KernelFunction] = (),
    *,
    mean: MeanFunction | None = None,
) -> Saved:
    """Read what `save` wrote. No code in the file can run, so it holds no functions.

    Args:
        path: The file.
        functions: Those of any `Custom` kernels, in the kernel's order.
        mean: The mean function, if the model had one.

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
        record = cast(FileRecord, archive.loads(content))
        is_ours = record["format"] == FORMAT
        version = int(record["version"])
    except UNREADABLE:
        raise not_ours from None
    if not is_ours:
        raise not_ours
    if version > VERSION:
        raise ValueError(
            f"{path} has the newer format version {version}, but this gpjx reads up to "
            f"{VERSION}. Upgrade gpjx."
        )
    supplied = Supplied([functions] if callable(functions) else functions, mean)
    try:
        return read_posterior(upgrade(record["posterior"], version), supplied)
    except MissingFunctionError as missing:
        raise ValueError(f"{path} was saved with {missing}.") from None
    except KeyError:
        raise not_ours from None

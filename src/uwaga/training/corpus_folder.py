"""Work that is done once and kept in a folder, where it appears whole or not at all."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from uwaga import __version__
from uwaga.errors import UwagaError


def digest_of(*values: object) -> str:
    """Of plain data, and of bytes."""
    return hashlib.blake2b(json.dumps(values, default=_stand_in).encode(), digest_size=16).hexdigest()


def made_once(folder: Path, kind: str, given: object, make: Callable[[Path], object]) -> Path:
    """The folder that `make` fills. `given` is all that its contents depend on. It replaces any other of its kind."""
    path = folder / f"{kind}-{digest_of(__version__, given)}"
    if path.is_dir():
        return path
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for stale in (*folder.glob(f"{kind}-{'[0-9a-f]' * 32}"), *folder.glob(".unfinished-*")):
            shutil.rmtree(stale.rename(folder / f".unfinished-{stale.name[-32:]}"))  # no half of it is ever found
        with tempfile.TemporaryDirectory(dir=folder, prefix=".unfinished-") as temporary:
            (staging := Path(temporary, kind)).mkdir()
            make(staging)
            for each in staging.iterdir():
                with open(each, "r+b") as file:
                    os.fsync(file.fileno())
            staging.rename(path)
    except OSError as error:
        raise UwagaError(f"cannot write the tokenised data to {folder}: {error.strerror or error}") from error
    return path


def _stand_in(value: object) -> str:
    return hashlib.blake2b(value).hexdigest() if isinstance(value, bytes) else str(value)

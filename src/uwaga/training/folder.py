"""A run's folder: who may write there, and the files that let the run go on. Each appears whole or not at all."""

import fcntl
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from uwaga.checkpoint import files
from uwaga.errors import UwagaError

FORMAT_VERSION = 1
RUN, CHECKPOINT, CORPUS = "uwaga-run.json", "uwaga-checkpoint.safetensors", ".uwaga-corpus"
STAGING = ".saving-"  # as for a model's files


class Folder:
    def __init__(self, path: Path, descriptor: int) -> None:
        self.path, self._descriptor = path, descriptor
        self.checkpoint, self.corpus = path / CHECKPOINT, path / CORPUS

    def run(self) -> dict[str, Any] | None:
        """What the folder says of the run in it, if there is one."""
        if not (file := self.path / RUN).exists():
            return None
        run = files.parse(file, files.read(file))
        check_version(file, run.get("format_version"))
        if not isinstance(run.get("settings"), dict) or not isinstance(run.get("result"), dict | None):
            raise UwagaError(f"{file} is damaged; start again with --overwrite")
        return run

    def record(self, settings: Mapping[str, Any], result: Mapping[str, Any] | None = None) -> None:
        """A result marks the run as finished."""
        run = {"format_version": FORMAT_VERSION, "settings": settings, "result": result}
        self.write(RUN, lambda file: file.write_text(json.dumps(run, indent=2) + "\n"))

    def write(self, name: str, make: Callable[[Path], object]) -> None:
        with tempfile.TemporaryDirectory(dir=self.path, prefix=STAGING) as staging:
            make(file := Path(staging, name))
            file.chmod(self.path.stat().st_mode & 0o666)  # safetensors ignores the umask
            with open(file, "r+b") as made:
                os.fsync(made.fileno())
            os.replace(file, self.path / name)
        with suppress(OSError):  # some file systems cannot
            os.fsync(self._descriptor)

    def is_at(self, name: str | os.PathLike[str] | None) -> bool:
        return name is not None and os.path.isdir(path := os.path.expanduser(name)) and self.path.samefile(path)

    def shed(self) -> None:
        """Removes what only an unfinished run needs."""
        self.checkpoint.unlink(missing_ok=True)
        shutil.rmtree(self.corpus, ignore_errors=True)


def check_version(file: Path, version: object) -> None:
    if str(version) != str(FORMAT_VERSION):
        raise UwagaError(
            f"{file} has the format version {version}, and this uwaga reads {FORMAT_VERSION}; "
            "resume with the uwaga that wrote it, or start again with --overwrite"
        )


@contextmanager
def claimed(path: Path, resume: bool, overwrite: bool) -> Iterator[Folder]:
    """Holds the folder against other runs. One that was made for a run that never began is removed."""
    with ExitStack() as stack:
        made = [each for each in (path, *path.parents) if not os.path.lexists(each)]
        try:
            path.mkdir(parents=True, exist_ok=True)
            stack.callback(os.close, descriptor := os.open(path, os.O_RDONLY))
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)  # it ends with the process, however that ends
        except BlockingIOError:
            raise UwagaError(f"another run is training into {path}; wait for it, or choose another --out") from None
        except (OSError, ValueError) as error:
            reason = "it is a file" if os.path.isfile(path) else getattr(error, "strerror", error)
            raise UwagaError(f"cannot use {path} as the folder for --out: {reason}") from None
        folder = Folder(path, descriptor)
        if not overwrite:
            _check_free(folder, resume)
        for each in path.glob(STAGING + "*"):  # of a run that was killed while it wrote
            shutil.rmtree(each, ignore_errors=True)
        try:
            yield folder
        finally:
            if not folder.checkpoint.exists():  # there is nothing to go on from
                folder.shed()
            with suppress(OSError):  # it is not empty
                for each in made:
                    each.rmdir()


def _check_free(folder: Folder, resume: bool) -> None:
    path, run = folder.path, folder.run()
    if run and not resume:
        if run.get("result"):
            raise UwagaError(f"{path} holds a finished run; choose another --out, or replace it with --overwrite")
        raise UwagaError(f"{path} holds an unfinished run; go on with --resume, or start again with --overwrite")
    others = sorted(each for each in path.iterdir() if not each.name.startswith((CORPUS, STAGING)))
    if others and not run:
        raise UwagaError(
            f"{path} holds {'no run to resume, but ' * resume}other files, such as {others[0].name}; "
            "choose another --out, or let --overwrite replace the model and logs there"
        )

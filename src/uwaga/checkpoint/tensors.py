"""The tensors in one file of weights, mapped into memory and never written to."""

import ctypes
import mmap
import os
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from uwaga.errors import UwagaError

BLOCK_BYTES = 32 << 20


class TensorFile:
    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        if not path.is_file():
            raise UwagaError(f"{path} is missing; copy or download the checkpoint again")
        self._opened = path.stat()
        self._mapped = path.suffix == ".safetensors" or zipfile.is_zipfile(path)  # PyTorch's oldest format cannot be
        self.tensors = _safetensors(path) if path.suffix == ".safetensors" else _pickled(path, self._mapped)

    def check_unchanged(self) -> None:
        """A file that was replaced or deleted lives on in our mapping. One that was written over does not."""
        with suppress(OSError):
            now, then = self.path.stat(), self._opened
            if os.path.samestat(now, then) and (now.st_size, now.st_mtime_ns) != (then.st_size, then.st_mtime_ns):
                raise UwagaError(f"{self.path} has changed since the model was loaded; load it again")

    def blocks(self, name: str, rearrange: Callable[[Tensor], Tensor] | None = None) -> Iterator[Tensor]:
        """In blocks of rows, or whole if rearranged. What has been read stops counting as this process's memory."""
        self.check_unchanged()
        tensor = self.tensors[name]
        if rearrange:
            yield rearrange(tensor)
            self._release(tensor)
            return
        for block in tensor.split(max(1, BLOCK_BYTES * len(tensor) // tensor.nbytes)):
            yield block
            self._release(block)

    def _release(self, tensor: Tensor) -> None:
        start, end = -(-tensor.data_ptr() // mmap.PAGESIZE), (tensor.data_ptr() + tensor.nbytes) // mmap.PAGESIZE
        if self._mapped and start < end and hasattr(mmap, "MADV_DONTNEED") and _backed_by_file(tensor):
            span = ctypes.c_void_p(start * mmap.PAGESIZE), ctypes.c_size_t((end - start) * mmap.PAGESIZE)
            ctypes.CDLL(None).madvise(*span, mmap.MADV_DONTNEED)  # the next read finds the pages in the file again


class HeldTensors(TensorFile):
    """Tensors in memory, which are read as a file's are."""

    def __init__(self, tensors: dict[str, Tensor]) -> None:
        self.tensors, self._mapped = tensors, False

    def check_unchanged(self) -> None:
        pass


def _backed_by_file(tensor: Tensor) -> bool:
    """A reader may have copied a tensor to align it, and a copy's storage, unlike a file's, can be resized."""
    return tensor.is_contiguous() and not tensor.untyped_storage().resizable()


def _safetensors(path: Path) -> dict[str, Tensor]:
    try:
        with safe_open(path, "pt") as file:
            return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, OSError, RuntimeError) as error:
        raise UwagaError(f"{path} is cut off or damaged ({error}); copy or download it again") from error


def _pickled(path: Path, mapped: bool) -> dict[str, Tensor]:
    try:
        tensors = torch.load(path, map_location="cpu", weights_only=True, mmap=mapped)
    except Exception as error:  # a broken pickle can raise nearly anything
        cause = "is cut off or damaged, or holds more than weights, and code in a checkpoint is never run"
        raise UwagaError(f"{path} {cause}; download it again, or use a safetensors copy") from error
    if not isinstance(tensors, dict) or not all(isinstance(each, Tensor) for each in tensors.values()):
        raise UwagaError(f"{path} should hold only named tensors")
    return {str(name): tensor.detach() for name, tensor in tensors.items()}

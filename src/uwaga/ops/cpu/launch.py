"""Binds a kernel to its arguments. A kernel is compiled for its arguments' types, once, and kept on disk.

What is kept is a self-contained object file, so a process that finds all its kernels never imports Numba.
"""

import hashlib
import logging
import os
import struct
import tempfile
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numpy as np
from llvmlite import binding

from uwaga.ops.batch import PAGE
from uwaga.ops.cpu.target import TARGET

log = logging.getLogger("uwaga")
_loading = threading.Lock()
_addresses: dict[str, int] = {}


class Launch:
    """A kernel ("module.function" under `kernels/`) with its named arguments, which it keeps alive."""

    def __init__(self, kernel: str, /, **arguments: object) -> None:
        self.kernel, self._arguments = kernel, arguments
        slots: list[int] = []
        types = ",".join(f"{name}:{_encode(value, slots)}" for name, value in arguments.items())
        self.slots = np.array(slots, np.int64)
        name = f"{kernel.replace('.', '_')}_{_digest(types.encode()).hex()}"
        with _loading:
            if name not in _addresses:
                _addresses[name] = _link(name, _machine_code(name, kernel, arguments))
        self.function = _addresses[name]


def _encode(value: Any, slots: list[int]) -> str:
    """Appends a value's 64-bit slots, and returns the name of its type."""
    if isinstance(value, np.ndarray):
        if value.size > 1 and value.shape[-1] > 1 and value.strides[-1] != value.itemsize:
            raise ValueError("a kernel's array must be contiguous along its rows")
        slots.append(value.ctypes.data if value.size else 0)
        if value.ndim == 2:
            slots += (value.strides[0] // value.itemsize, value.shape[1])
        return f"{value.dtype.char}{value.ndim}"
    if isinstance(value, tuple):
        return f"{type(value).__name__}({','.join([_encode(each, slots) for each in value])})"
    if isinstance(value, float):
        slots += struct.unpack("q", struct.pack("d", value))
        return "float"
    slots.append(value)
    return "int"


def _machine_code(name: str, kernel: str, arguments: dict[str, object]) -> bytes:
    file = _folder() / name
    with suppress(OSError):
        stored = file.read_bytes()
        if stored[:16] == _digest(stored[16:]):
            return stored[16:]
    _announce()
    from uwaga.ops.cpu.compiler import compile_kernel

    code = compile_kernel(name, kernel, arguments, _machine())
    with suppress(OSError):  # a read-only cache only means compiling again next time
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=file.parent) as folder:
            Path(folder, name).write_bytes(_digest(code) + code)
            os.replace(Path(folder, name), file)
    return code


@cache
def _announce() -> None:
    log.warning("Compiling kernels for this processor, which takes some seconds the first time.")


@cache
def _folder() -> Path:
    """Named by all that machine code depends on, so that no edit or other processor finds stale code."""
    here = Path(__file__).parent
    sources = [*sorted(here.glob("kernels/*.py")), *(here / f"{name}.py" for name in ("layout", "target", "compiler"))]
    facts = f"{TARGET} {binding.get_process_triple()} {llvmlite.__version__} {PAGE}"
    key = _digest(b"".join([facts.encode(), *(source.read_bytes() for source in sources)])).hex()
    default = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "uwaga")
    return Path(os.environ.get("UWAGA_CACHE") or default, "kernels", key)


def _digest(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=16).digest()


def _machine() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    return target.create_target_machine(TARGET.cpu, TARGET.features, opt=3, jit=True)


@cache
def _linker() -> Any:
    return binding.create_mcjit_compiler(binding.parse_assembly(""), _machine())


def _link(name: str, code: bytes) -> int:
    _linker().add_object_file(binding.ObjectFileRef.from_data(code))
    _linker().finalize_object()
    return int(_linker().get_function_address(name))

"""What a run computes on: its kernels, its arithmetic, its memory and its random numbers."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from uwaga import machine
from uwaga.errors import UwagaError
from uwaga.ops.cpu import training as cpu
from uwaga.ops.cpu.target import TARGET
from uwaga.ops.cuda import training as cuda
from uwaga.progress import note

ACTIVATION_BYTES, ACTIVATION_SHARE = 1e9, 0.3  # for one pass: on the CPU, and of a GPU's memory


@dataclass(frozen=True)
class Hardware:
    device: torch.device

    @property
    def is_gpu(self) -> bool:
        return self.device.type == "cuda"

    @contextmanager
    def in_use(self, threads: int) -> Iterator[None]:
        """The caller's random streams and settings are as they were afterwards."""
        try:
            with (
                cuda.tuned(self.device) if self.is_gpu else cpu.tuned(threads),
                torch.random.fork_rng(devices=[self.device] if self.is_gpu else []),
                torch.inference_mode(False),
                torch.enable_grad(),
            ):
                yield
        except torch.OutOfMemoryError:
            raise UwagaError(
                f"{self.device} ran out of memory; go on with --resume and --recompute, "
                "or start again with a lower --pass-tokens or with --lora"
            ) from None

    def seed(self, seed: int) -> None:
        torch.default_generator.manual_seed(seed)
        if self.is_gpu:
            torch.cuda.default_generators[self.device.index].manual_seed(seed)

    def arithmetic(self, precision: str) -> torch.dtype:
        able = cuda.multiplies_bfloat16(self.device) if self.is_gpu else TARGET.multiplies_bfloat16
        if precision == "bfloat16" and not able:
            note("This processor does not multiply bfloat16, so training runs in float32, which is far faster on it.")
        return torch.bfloat16 if precision != "float32" and able else torch.float32

    def require_memory(self, what: str, needed: int, way_out: str) -> None:
        """A GPU says so itself when it runs out, where the system would swap or kill."""
        if not self.is_gpu:
            machine.require_memory(what, needed, machine.free_memory(), way_out)

    @property
    def activation_bytes(self) -> float:
        return ACTIVATION_SHARE * torch.cuda.mem_get_info(self.device)[1] if self.is_gpu else ACTIVATION_BYTES

    @property
    def most_tokens(self) -> int:
        """In a pass. A larger one is no faster."""
        return 32_768 if self.is_gpu else 8192


CPU = Hardware(torch.device("cpu"))

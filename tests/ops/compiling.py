"""Compiles for an H100 all that some steps would launch, with no GPU. Prints each kernel with its shared memory."""

import torch
from triton.backends.compiler import GPUTarget
from triton.runtime import JITFunction, driver

from uwaga.checkpoint import Fresh
from uwaga.ops.batch import EMPTY, Segment, Stop
from uwaga.ops.cuda.choosing import choose
from uwaga.ops.cuda.runner import CudaRunner
from uwaga.ops.runner import Capacity, Draw

SMALL = {"vocabulary": 256, "width": 256, "layers": 1}
NETWORKS = {  # and the tokens of each one's step
    "jamba-tiny": (SMALL | {"layers": 2, "heads": 2, "kv_heads": 1}, 40),
    "llama-tiny": (SMALL | {"heads": 2, "kv_heads": 1}, 1),
    "t5-tiny": (SMALL, 2),
    "rwkv-tiny": (SMALL, 2),
}


class Hopper:
    def get_current_target(self):
        return GPUTarget("cuda", 90, 32)

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0


def compile_only(kernel, *arguments, warmup, run=JITFunction.run, **options):
    compiled = run(kernel, *arguments, warmup=True, **options)
    assert compiled.asm["cubin"]
    print(compiled.name, compiled.metadata.shared)


if __name__ == "__main__":
    driver.set_active(Hopper())
    JITFunction.run = compile_only
    torch.use_deterministic_algorithms(True)  # what a kernel would have written is then NaN, and not left to chance
    for preset, (sizes, count) in NETWORKS.items():
        fresh = Fresh(preset, sizes, seed=0)
        runner = CudaRunner(fresh.outline, fresh.config, "bfloat16", Capacity(pages=4, slots=1), torch.device("cpu"))
        sources = [Segment([1] * 9, 0, 0, [2])] if fresh.config.encoder else []
        segment = Segment([1] * count, 0, 0, [0, 1], *sources or [None], [Stop(0, EMPTY), Stop(count, 0)])
        runner.step([segment], [], sources)
    choose(torch.zeros(1, 128_256, dtype=torch.bfloat16), [Draw()])

"""Which vector instructions the kernels may use. The choice follows Numba's own target, without importing Numba."""

import os
from dataclasses import dataclass
from typing import Literal

from llvmlite import binding

# With a processor's name and no list of features, LLVM takes the features from the name.
NAMED_AVX2 = {"haswell", "broadwell", "skylake", "alderlake", "znver1", "znver2", "znver3", "x86-64-v3"}


@dataclass(frozen=True)
class Target:
    cpu: str
    features: str
    isa: Literal["avx512", "avx2", "portable"]
    multiplies_bfloat16: bool = False  # if not, bfloat16 weights are widened and multiplied in float32


def _detect() -> Target:
    cpu = os.environ.get("NUMBA_CPU_NAME") or binding.get_host_cpu_name()
    features = os.environ.get("NUMBA_CPU_FEATURES")
    if features is None:
        features = "" if cpu.lower() == "generic" else binding.get_host_cpu_features().flatten()
    has = {feature[1:] for feature in features.split(",") if feature.startswith("+")}
    if {"avx512f", "avx512bw", "avx512vl", "avx512vnni"} <= has:
        return Target(cpu, features, "avx512", "avx512bf16" in has)
    if {"avx2", "fma"} <= has or (not features and cpu in NAMED_AVX2):
        return Target(cpu, features, "avx2")
    return Target(cpu, features, "portable")


TARGET = _detect()
LANES = {"avx512": 16, "avx2": 8, "portable": 4}[TARGET.isa]  # 32-bit values in a register
PANEL = 2 * LANES  # output channels computed together
ROWS = 8 if TARGET.isa == "avx512" else 4  # rows computed together: ROWS x PANEL sums fill half of the registers

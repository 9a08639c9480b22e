"""Starts a model, from a checkpoint or from a preset."""

import logging
import os
from collections.abc import Callable, Mapping
from typing import Literal, Never, get_args

import torch

from uwaga import machine
from uwaga.checkpoint import Fresh
from uwaga.config import Config, Precision
from uwaga.errors import UwagaError, whole
from uwaga.model.adapters import Adapters, Name, opened
from uwaga.model.model import Model
from uwaga.ops.batch import pages_for
from uwaga.ops.cpu.runner import CpuRunner
from uwaga.ops.cpu.threads import MAX_THREADS
from uwaga.ops.eager import EagerRunner
from uwaga.ops.runner import Capacity, Runner
from uwaga.text import read_tokenizer

log = logging.getLogger("uwaga")

GPU_STEP = Capacity(tokens=2048, outputs=256)  # a smaller step would spend much of its time on reading the weights


def load(
    name: str | os.PathLike[str],
    *,
    precision: Precision | Literal["auto"] = "auto",
    device: str | torch.device = "cpu",
    threads: int | None = None,
    revision: str | None = None,
    adapter: Name | Mapping[str, Name] | None = None,
    cache_tokens: int | None = None,
    cache_states: int | None = None,
    step_tokens: int | None = None,
    **unsupported: Never,
) -> Model:
    """Loads a checkpoint from a folder, or by its name on the Hugging Face Hub.

    precision: "auto" keeps the checkpoint's own, so nothing is lost unasked.
    device: "cpu", "cuda" or "cuda:N"; or "auto" for a GPU where there is one, unless the precision is int8.
    threads: by default one for each core that this process may use.
    adapter: a LoRA adapter to run the model with; or several by name, for calls to choose from. `name` may be one too.
    cache_tokens: room for the keys and values of all requests; by default what fits in half of the free memory.
    cache_states: room for recurrent states, one for each running text and saved prefix; by default 512 at most, or
        1,024 on a GPU.
    step_tokens: the most in one step: 512, or 2,048 on a GPU. Fewer keep streams smoother beside long prompts.
    """
    if unsupported:
        raise UwagaError(f"the option {min(unsupported)} is not supported; help(uwaga.load) lists those that are")
    return started(
        lambda: opened(name, revision, adapter), precision, device, threads, cache_tokens, cache_states, step_tokens
    )


def create(
    preset: str,
    *,
    seed: int = 0,
    precision: Precision | Literal["auto"] = "auto",
    device: str | torch.device = "cpu",
    threads: int | None = None,
    cache_tokens: int | None = None,
    cache_states: int | None = None,
    step_tokens: int | None = None,
    **overrides: object,
) -> Model:
    """A new, untrained model of a preset, such as "transformer-base", "gpt2-124m", "mamba-130m" or "lstm".

    overrides: vocabulary, width and layers, and where the preset has them context, heads, feed_forward and others.
    The other options are those of `load`.
    """
    seed = whole("seed", seed, -(2**64), 2**64)
    options = precision, device, threads, cache_tokens, cache_states, step_tokens
    return started(lambda: Adapters(Fresh(preset, overrides, seed)), *options)


def started(
    open_source: Callable[[], Adapters],
    precision: Precision | Literal["auto"],
    device: str | torch.device,
    threads: int | None,
    cache_tokens: int | None,
    cache_states: int | None,
    step_tokens: int | None,
) -> Model:
    """Checks the options before it opens the source, which may take a download."""
    if precision not in (precisions := ("auto", *get_args(Precision))):
        raise UwagaError(f"the precision {precision!r} is not supported; choose one of {', '.join(precisions)}")
    place = device_named("cpu" if (device, precision) == ("auto", "int8") else device)
    workers = min(machine.threads(), MAX_THREADS) if threads is None else whole("threads", threads, 1, MAX_THREADS)
    pages = None if cache_tokens is None else pages_for(whole("cache_tokens", cache_tokens, 1))
    slots = None if cache_states is None else whole("cache_states", cache_states, 1)
    usual = Capacity() if place.type == "cpu" else GPU_STEP
    tokens = usual.tokens if step_tokens is None else whole("step_tokens", step_tokens, 1, 16384)
    capacity = Capacity(tokens, usual.outputs, pages, slots)
    adapters = open_source()
    source = adapters.source
    tokenizer = read_tokenizer(source.side_files, source.settings.get("model_type"))
    if precision == "auto":
        precision = "bfloat16" if source.dtype == torch.bfloat16 else "float32"
    runner: Runner
    if place.type == "cpu":
        runner = CpuRunner(adapters.outline, source.config, precision, capacity, workers)
    else:
        runner = _gpu_runner(source.config, place)(adapters.new_outline(), source.config, precision, capacity, place)
    runner.load(adapters.weights(source.blocks, source.layers))
    return Model(source, tokenizer, runner, precision, adapters)


def _gpu_runner(config: Config, device: torch.device) -> type[EagerRunner]:
    if os.environ.get("UWAGA_TRITON") != "1":
        return EagerRunner
    try:
        from uwaga.ops.cuda import runner

        runner.check_triton(device)
    except Exception as error:  # Triton may be missing, or lack the C compiler that builds its launchers
        log.warning("Triton cannot run on %s, so the model runs on the slower PyTorch ops: %s", device, error)
        return EagerRunner
    return runner.CudaRunner if runner.has_kernels(config) else EagerRunner


def device_named(name: str | torch.device) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = str(name).partition(":")
    if kind not in ("cpu", "cuda") or not (index or "0").isdecimal():
        raise UwagaError(f"the device {name!r} is not supported; choose auto, cpu, cuda or cuda:N")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise UwagaError(f"there is no device {name}: PyTorch sees {torch.cuda.device_count()} CUDA devices")
    return torch.device(kind, int(index or 0)) if kind == "cuda" else torch.device(kind)

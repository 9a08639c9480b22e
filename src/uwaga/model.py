"""`load` and `create`, and the thin `Model` that joins a checkpoint, an engine and the tasks."""

import logging
import os
import threading
from collections import abc
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, Never, Unpack, get_args, overload

import torch
from torch import Tensor

from uwaga import checkpoint, machine
from uwaga.checkpoint import Checkpoint, Fresh, files
from uwaga.config import Precision
from uwaga.engine import Engine
from uwaga.errors import UwagaError, whole
from uwaga.nn import Network
from uwaga.ops.batch import pages_for
from uwaga.ops.cpu.runner import CpuRunner
from uwaga.ops.cpu.threads import MAX_THREADS
from uwaga.ops.eager import EagerRunner, fill
from uwaga.ops.runner import Capacity, Runner
from uwaga.results import Completion
from uwaga.tasks import scoring
from uwaga.tasks.generation import Generator, Stream
from uwaga.tasks.options import Defaults, Options
from uwaga.tasks.prompts import Reader
from uwaga.tasks.text_to_text import TextToText
from uwaga.text import Tokenizer, read_tokenizer

log = logging.getLogger("uwaga")

Prompt = str | list[int]
Prompts = list[str] | list[list[int]] | list[Prompt]
Conversation = str | list[dict[str, Any]]
Tools = Sequence[Mapping[str, Any]] | None
Code = str | None
Results = abc.Generator[str, None, None]


def load(
    name: str | os.PathLike[str],
    *,
    precision: Precision | Literal["auto"] = "auto",
    device: str | torch.device = "cpu",
    threads: int | None = None,
    revision: str | None = None,
    cache_tokens: int | None = None,
    step_tokens: int = Capacity.tokens,
    **unsupported: Never,
) -> "Model":
    """Loads a checkpoint from a folder, or by its name on the Hugging Face Hub.

    precision: "auto" keeps the checkpoint's own, so nothing is lost unasked.
    device: "cpu" runs the tuned kernels; "cuda" runs the plain PyTorch ops.
    threads: by default one for each core that this process may use.
    cache_tokens: room for the keys and values of all requests; by default what fits in half of the free memory.
    step_tokens: the most tokens in one step. Fewer keep streams smoother beside long prompts.
    """
    if unsupported:
        raise UwagaError(f"the option {min(unsupported)} is not supported; help(uwaga.load) lists those that are")
    return _started(lambda: Checkpoint(name, revision), precision, device, threads, cache_tokens, step_tokens)


def create(
    preset: str,
    *,
    seed: int = 0,
    precision: Precision | Literal["auto"] = "auto",
    device: str | torch.device = "cpu",
    threads: int | None = None,
    cache_tokens: int | None = None,
    step_tokens: int = Capacity.tokens,
    **overrides: object,
) -> "Model":
    """A new, untrained model: "transformer-base" or "transformer-big", the encoder-decoder of 2017.

    overrides: vocabulary, context, width, layers, heads, feed_forward, activation, and norm_place="before" for Pre-LN.
    The other options are those of `load`.
    """
    seed = whole("seed", seed, -(2**64), 2**64)
    return _started(lambda: Fresh(preset, overrides, seed), precision, device, threads, cache_tokens, step_tokens)


def _started(
    open_source: Callable[[], Checkpoint],
    precision: Precision | Literal["auto"],
    device: str | torch.device,
    threads: int | None,
    cache_tokens: int | None,
    step_tokens: int,
) -> "Model":
    """Checks the options before it opens the source, which may take a download."""
    if precision not in (precisions := ("auto", *get_args(Precision))):
        raise UwagaError(f"the precision {precision!r} is not supported; choose one of {', '.join(precisions)}")
    place = _device(device)
    workers = min(machine.threads(), MAX_THREADS) if threads is None else whole("threads", threads, 1, MAX_THREADS)
    pages = None if cache_tokens is None else pages_for(whole("cache_tokens", cache_tokens, 1))
    capacity = Capacity(whole("step_tokens", step_tokens, 1, 16384), pages=pages)
    source = open_source()
    tokenizer = read_tokenizer(source.side_files, source.settings.get("model_type"))
    if precision == "auto":
        precision = "bfloat16" if source.dtype == torch.bfloat16 else "float32"
    runner: Runner
    if place.type == "cpu":
        runner = CpuRunner(source.outline, source.config, precision, capacity, workers)
    else:
        runner = EagerRunner(Network.outline(source.config), source.config, precision, capacity, place)
    runner.load(source.blocks)
    return Model(source, tokenizer, Engine(runner), precision)


def _device(name: str | torch.device) -> torch.device:
    kind, _, index = str(name).partition(":")
    if kind not in ("cpu", "cuda") or not (index or "0").isdecimal():
        raise UwagaError(f"the device {name!r} is not supported; choose cpu, cuda or cuda:N")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise UwagaError(f"there is no device {name}: PyTorch sees {torch.cuda.device_count()} CUDA devices")
    return torch.device(kind, int(index or 0)) if kind == "cuda" else torch.device(kind)


def _set_in(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value is not None}


class Model:
    """One input gives one result, and a list gives a list in the same order. Any number of threads may call it."""

    def __init__(self, source: Checkpoint, tokenizer: Tokenizer | None, engine: Engine, precision: Precision) -> None:
        self.config, self.precision, self.engine = source.config, precision, engine
        generation, tokenizer_settings = (
            files.parse(name, source.side_files.get(name, b"{}"))
            for name in (files.GENERATION, "tokenizer_config.json")
        )
        stated = {**source.family.generation, **_set_in(source.settings.values)}
        self._source, self._reader = source, Reader.of(source.config, tokenizer, {**stated, **_set_in(generation)})
        defaults = Defaults(self._reader, stated, generation)
        if defaults.ignored:
            log.warning("The checkpoint's settings %s are not supported and do not apply.", ", ".join(defaults.ignored))
        self._generator = Generator(engine, self._reader, defaults)
        self._text_to_text = TextToText(engine, self._reader, defaults, tokenizer_settings)
        self.tasks = self._text_to_text.tasks
        self._network: Network | None = None
        self._packed = b""  # the fingerprint of the network that the engine holds
        self._lock = threading.Lock()

    @property
    def tokenizer(self) -> Tokenizer:
        return self._reader.need_tokenizer()

    @overload
    def generate(self, prompt: Prompt, *, n: None = None, **options: Unpack[Options]) -> Completion: ...
    @overload
    def generate(self, prompt: Prompt, *, n: int, **options: Unpack[Options]) -> list[Completion]: ...
    @overload
    def generate(self, prompt: Prompts, *, n: None = None, **options: Unpack[Options]) -> list[Completion]: ...
    @overload
    def generate(self, prompt: Prompts, *, n: int, **options: Unpack[Options]) -> list[list[Completion]]: ...
    def generate(self, prompt: Any, *, n: int | None = None, **options: Unpack[Options]) -> Any:
        """Continues text or token ids. With `n`, each prompt gives a list of that many samples."""
        self._follow_network()
        return self._generator.complete(prompt, False, None, n, options)

    @overload
    def chat(
        self, messages: Conversation, *, tools: Tools = None, n: None = None, **options: Unpack[Options]
    ) -> Completion: ...
    @overload
    def chat(
        self, messages: Conversation, *, tools: Tools = None, n: int, **options: Unpack[Options]
    ) -> list[Completion]: ...
    @overload
    def chat(
        self,
        messages: list[str] | list[list[dict[str, Any]]],
        *,
        tools: Tools = None,
        n: int | None = None,
        **options: Unpack[Options],
    ) -> list[Any]: ...
    def chat(self, messages: Any, *, tools: Tools = None, n: int | None = None, **options: Unpack[Options]) -> Any:
        """The assistant's reply to a list of messages, or to a string as the user's one message."""
        self._follow_network()
        return self._generator.complete(messages, True, tools, n, options)

    def stream(self, prompt: Prompt | Conversation, *, tools: Tools = None, **options: Unpack[Options]) -> Stream:
        """Pieces of text as they come: a continuation of text or ids, or the reply to a list of messages."""
        self._follow_network()
        return self._generator.stream(prompt, tools, options)

    @overload
    def translate(self, text: str, *, source: Code = None, target: Code = None, **options: Unpack[Options]) -> str: ...
    @overload
    def translate(
        self, text: list[str], *, source: Code = None, target: Code = None, **options: Unpack[Options]
    ) -> list[str]: ...
    @overload
    def translate(
        self, text: Iterator[str], *, source: Code = None, target: Code = None, **options: Unpack[Options]
    ) -> Results: ...
    def translate(self, text: Any, *, source: Code = None, target: Code = None, **options: Unpack[Options]) -> Any:
        """A text of any length, with its lines and blanks kept. An iterator, such as a file, gives an iterator."""
        self._follow_network()
        return self._text_to_text.translate(text, source, target, options)

    @overload
    def summarize(self, text: str, **options: Unpack[Options]) -> str: ...
    @overload
    def summarize(self, text: list[str], **options: Unpack[Options]) -> list[str]: ...
    @overload
    def summarize(self, text: Iterator[str], **options: Unpack[Options]) -> Results: ...
    def summarize(self, text: Any, **options: Unpack[Options]) -> Any:
        """An article of any length; past the context, it is read in parts. An iterator gives an iterator."""
        self._follow_network()
        return self._text_to_text.summarize(text, options)

    @overload
    def score(self, text: Prompt, target: Prompt | None = None) -> list[float]: ...
    @overload
    def score(self, text: Prompts, target: Prompts | None = None) -> list[list[float]]: ...
    def score(self, text: Any, target: Any = None) -> Any:
        """The log-probability of each token after the first; for an encoder-decoder, of each token of `target`."""
        self._follow_network()
        return scoring.score(self.engine, self._reader, text, target)

    @overload
    def logits(self, ids: Prompt, target: list[int] | None = None) -> Tensor: ...
    @overload
    def logits(self, ids: Prompts, target: list[list[int]] | None = None) -> list[Tensor]: ...
    def logits(self, ids: Any, target: Any = None) -> Any:
        """[positions, vocabulary] in float32, from the engine. `target` is the decoder's input, after an encoder."""
        self._follow_network()
        return scoring.logits(self.engine, self._reader, ids, target)

    @property
    def network(self) -> Network:
        """The `torch.nn.Module`, in float32 on the CPU, loaded on first use.

        From then on, each call reads it once to see whether it has changed, and if so hands it to the engine.
        """
        with self._lock:
            if self._network is None:
                network = Network.outline(self.config)
                needed = 4 * sum(parameter.numel() for parameter in network.parameters())
                machine.require_memory("in float32, the network", needed, machine.free_memory(), "use a smaller model")
                with torch.inference_mode(False):
                    fill(network, self._source.blocks, torch.float32, torch.device("cpu"))
                self._network = network.eval()
                self._packed = network.fingerprint()
            return self._network

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes a checkpoint's folder, with the float weights whatever the engine's precision."""
        if not isinstance(folder, str | os.PathLike) or not folder:
            raise UwagaError(f"save takes the name of a folder, not {folder!r:.60}")
        checkpoint.save(Path(folder).expanduser(), self._source, self._weights)

    def _follow_network(self) -> None:
        with self._lock:
            if self._network is not None and (current := self._network.fingerprint()) != self._packed:
                self._packed = b""  # a reload that fails leaves a mix of old and new
                self.engine.reload(self._weights)
                self._packed = current

    def _weights(self, name: str) -> Iterator[Tensor]:
        if self._network is None:
            return self._source.blocks(name)
        shape = self._source.outline.get_parameter(name).shape
        with suppress(AttributeError):  # the parameter has been removed or replaced, as by pruning
            if (parameter := self._network.get_parameter(name)).shape == shape:
                return iter([parameter.detach().cpu()])
        raise UwagaError(f"the network no longer has a parameter {name} of the shape {list(shape)}")

"""The model that training starts from: a checkpoint, or a preset sized for a tokenizer."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from uwaga.checkpoint import Checkpoint, Fresh, Refit, files
from uwaga.checkpoint.hub import is_preset, locate
from uwaga.checkpoint.reading import read_settings
from uwaga.config import ENDLESS, Config
from uwaga.errors import UwagaError
from uwaga.families.presets import PRESETS
from uwaga.text import learning, read_tokenizer
from uwaga.text.pipeline import PipelineTokenizer
from uwaga.training.corpus_folder import made_once
from uwaga.training.dataset import Dataset

Name = str | os.PathLike[str]
LEARNED = ("char", "bpe")
SAMPLE = 1 << 24  # characters that byte pairs are learned from


class Origin:
    def __init__(
        self,
        model: Name | None,
        preset: str | None,
        overrides: Mapping[str, Any] | Sequence[str] | None,
        revision: str | None,
        seed: int,
    ) -> None:
        if (model is None) == (preset is None):
            raise UwagaError("give either a --model to train further, or a --preset such as gpt-tiny to start afresh")
        if is_preset(model):
            raise UwagaError(f"{model} is a preset, which has no trained weights; give it as --preset")
        if preset is None and overrides:
            raise UwagaError("--set changes a --preset; a trained model's shape is settled")
        if preset is not None and revision:
            raise UwagaError(f"{preset} is a preset, so it has no revision {revision!r}")
        self._preset, self._overrides, self._seed = str(preset), _parsed(overrides or {}), seed
        self._plain = Fresh(self._preset, self._overrides, seed) if model is None else Checkpoint(model, revision)
        self._is_new = model is None

    def shaped_for(self, task: str) -> Checkpoint:
        """Before it has a tokenizer."""
        varies = self._is_new and task in PRESETS[self._preset].variants
        return Fresh(self._preset, self._overrides, self._seed, task) if varies else self._plain

    def start(
        self, task: str, tokenizer: Name | None, max_length: int | None, data: Dataset, folder: Path
    ) -> Checkpoint:
        """With the files that prepare its input."""
        source = self.shaped_for(task)
        if image := source.config.image:
            if tokenizer is not None or max_length is not None:
                raise UwagaError("--tokenizer and --max-length are for text, and this model reads images; drop them")
            if self._is_new:
                size = dict(zip(("height", "width"), image.size, strict=True))
                settings = {"image_processor_type": "ViTImageProcessor", "size": size}
                source.side_files[files.PREPROCESSOR] = json.dumps(settings, indent=2).encode()
            return source
        if source.side_files.keys() & {*files.TOKENIZER} - {"tokenizer_config.json"}:
            if tokenizer is not None:
                raise UwagaError("a trained model keeps its own tokenizer; drop --tokenizer, or start from a --preset")
            return source
        if tokenizer is None and not self._is_new:
            raise UwagaError("this model has no tokenizer; give --tokenizer char, bpe or the name of a model")
        if "vocabulary" in self._overrides and tokenizer not in (None, "bpe"):
            raise UwagaError(f"the tokenizer {tokenizer} settles the vocabulary; drop that setting, or choose bpe")
        own = _tokenizer_files(source, task, tokenizer or "bpe", data, folder)
        made = read_tokenizer(own)
        assert isinstance(made, PipelineTokenizer)
        ids = _control_ids(made, source.config)
        if not self._is_new:
            if made.size > (most := source.config.vocabulary):
                raise UwagaError(
                    f"the tokenizer has {made.size:,} tokens, and the model {most:,}; choose a smaller one"
                )
            return Refit(source, ids, {**own, files.GENERATION: None})
        sizes = {"vocabulary": made.size}
        if max_length and "context" not in self._overrides and source.config.context != ENDLESS:
            sizes["context"] = max_length  # positions past it would never be trained
        source = Fresh(self._preset, {**self._overrides, **sizes}, self._seed, task, **ids)
        source.side_files.update(own)
        return source


def _parsed(given: Mapping[str, Any] | Sequence[str]) -> dict[str, Any]:
    """From strings such as "layers=2", or from a dict whose numbers may be written as text."""
    if not isinstance(given, Mapping):
        pairs = [str(each).partition("=") for each in (given if isinstance(given, list | tuple) else [given])]
        if wrong := ["".join(each) for each in pairs if not all(each)]:
            raise UwagaError(f"--set takes KEY=VALUE, as in layers=2, not {wrong[0]!r:.60}")
        given = {key: value for key, _, value in pairs}
    return {
        str(key).strip().replace("-", "_"): int(value) if re.fullmatch(r"-?[0-9]{1,18}", str(value)) else value
        for key, value in given.items()
        if value is not None
    }


def _tokenizer_files(source: Checkpoint, task: str, name: Name, data: Dataset, folder: Path) -> dict[str, bytes]:
    config = source.config
    if name not in LEARNED:
        return _borrowed(name, closes=bool(config.encoder) or not config.generates)
    controls = (
        learning.ENCODER_DECODER if config.encoder else learning.DECODER if config.generates else learning.ENCODER
    )
    if source.settings.get("model_type") == "t5":
        controls = controls._replace(others=learning.SENTINELS)
    elif task == "denoise":
        controls = controls._replace(named={**controls.named, "mask_token": "<mask>"})

    def learn(path: Path) -> None:
        if name == "char":
            learned = learning.characters(data.texts(), controls)
        else:
            learned = learning.byte_pairs(data.texts(SAMPLE), controls, config.vocabulary)
        for file, content in learned.items():
            (path / file).write_bytes(content)

    return files.side_files(
        made_once(folder, "tokenizer", (name, controls, config.vocabulary, data.survey.digest), learn)
    )


def _borrowed(name: Name, closes: bool) -> dict[str, bytes]:
    try:
        folder = locate(name, weights=False)
    except UwagaError as error:
        raise UwagaError(f"--tokenizer is char, bpe or a model; {error}") from None
    settings = read_settings(folder).values if (folder / files.CONFIG).exists() else {}
    tokenizer = read_tokenizer(files.side_files(folder), settings.get("model_type", ""))
    if not isinstance(tokenizer, PipelineTokenizer):
        raise UwagaError(f"{name} has no tokenizer.json to take; choose another model, or --tokenizer bpe")
    return learning.borrowed(tokenizer, settings.get("eos_token_id"), closes)


def _control_ids(tokenizer: PipelineTokenizer, config: Config) -> dict[str, int | None]:
    """As config.json states them. An encoder-decoder starts to write from the pad token, as T5 does."""
    pad = min(tokenizer.controls_among(["<pad>", "[PAD]"]), default=tokenizer.end_id)
    ids = {"bos_token_id": next(iter(tokenizer.frame(1).before), None), "eos_token_id": tokenizer.end_id}
    return {**ids, "pad_token_id": pad, **({"decoder_start_token_id": pad or 0} if config.encoder else {})}

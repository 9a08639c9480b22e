"""An adapter's folder in PEFT's format: its options, the base that it records, and its tensors by their names there."""

import hashlib
import logging
import math
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from uwaga.checkpoint import files
from uwaga.checkpoint.hub import locate
from uwaga.checkpoint.tensors import TensorFile
from uwaga.errors import UwagaError, real, whole
from uwaga.families import Settings, family_of
from uwaga.families.heads import stem_of

log = logging.getLogger("uwaga")

FORMAT_VERSION = 1  # of files.CHANGES
SAMPLES = 256  # places in a file of weights, whose bytes tell it from another
WRAPPER = "base_model.model."  # before each name
FACTOR = re.compile(r"(?P<module>.+)\.lora_(?:(?P<side>[AB])\.weight|embedding_(?P<table>[AB]))")
CLASSES = {
    "SEQ_CLS": "ForSequenceClassification",
    "TOKEN_CLS": "ForTokenClassification",
    "QUESTION_ANS": "ForQuestionAnswering",
}
FOLLOWED = {
    *("peft_type", "task_type", "auto_mapping", "base_model_name_or_path", "revision", "init_lora_weights"),
    *("r", "lora_alpha", "use_rslora", "rank_pattern", "alpha_pattern"),
    # What these choose shows in the tensors that the file has.
    *("target_modules", "exclude_modules", "layers_to_transform", "layers_pattern", "modules_to_save", "bias"),
    "fan_in_fan_out",
    # These change no result.
    *("peft_version", "inference_mode", "lora_dropout", "megatron_core", "qalora_group_size", "eva_config"),
}
PLAIN_STARTS = (None, True, False, "gaussian", "eva", "orthogonal")  # the others also rewrite the base's weights


class Factors(NamedTuple):
    """A weight gains scale * up @ down."""

    down: Tensor
    up: Tensor
    scale: float


class AdapterFolder:
    def __init__(self, folder: Path) -> None:
        if not (folder / files.ADAPTER).exists():
            raise UwagaError(f"{folder} has no {files.ADAPTER}, so it is not an adapter in PEFT's format")
        self.folder, self._options = folder, _json(folder / files.ADAPTER)
        self._check_options()
        self.base: str = str(self._options.get("base_model_name_or_path") or "")
        self.revision: str | None = str(self._options.get("revision") or "") or None
        self.rank = self._rank("")
        self.whole: dict[str, Tensor] = {}  # tensors that take the place of the base's, or that it lacks
        self.factors: dict[str, Factors] = {}  # by the name of the weight
        self._read_tensors()
        self._changes = _json(folder / files.CHANGES) if (folder / files.CHANGES).exists() else None

    def find_base(self, weights: bool = True) -> tuple[str, Path]:
        """Its name and its folder. A relative path may also start from beside the adapter."""
        way_out = f"name it, as in --model BASE --adapter {self.folder}, or load(BASE, adapter=...)"
        if not self.base:
            raise UwagaError(f"the adapter {self.folder} does not record its base; {way_out}")
        beside = str(self.folder.absolute().parent / self.base)
        name = next(filter(os.path.isdir, (self.base, beside)), self.base)
        try:
            folder = locate(name, None if os.path.isdir(name) else self.revision, weights)
        except UwagaError as error:
            raise UwagaError(f"the base of the adapter {self.folder} is missing: {error}; {way_out}") from None
        if (recorded := (self._changes or {}).get("base_fingerprint")) and recorded != fingerprint(folder):
            log.warning("The weights in %s have changed since the adapter %s was made for them.", name, self.folder)
        return name, folder

    def revision_of(self, name: str) -> str | None:
        """Of a base on the Hub that the user has chosen, perhaps only by leaving a command's default."""
        if self.base and Path(self.base).name != Path(name).name:
            log.warning("The adapter %s was made for %s, but runs over %s.", self.folder, self.base, name)
        return self.revision if name == self.base else None

    def settings(self, base: Settings) -> Settings:
        """The base's config.json with the changes that the adapter records, or else those that its tensors imply."""
        if (changes := self._changes) is None:
            return self._implied(base)
        if changes.get("format_version") != FORMAT_VERSION:
            raise UwagaError(f"{self.folder / files.CHANGES} has an unknown format version; upgrade uwaga to load it")
        if not isinstance(changes.get("set"), dict) or not isinstance(changes.get("unset"), list):
            raise UwagaError(f"{self.folder / files.CHANGES} should hold an object named set and a list named unset")
        return Settings(
            {key: each for key, each in base.values.items() if key not in changes["unset"]} | changes["set"]
        )

    def side_files(self, base: Mapping[str, bytes]) -> dict[str, bytes]:
        """Our adapters have all of theirs. PEFT's have some at most, and two tokenizers' files must not be mixed."""
        own = files.side_files(self.folder)
        if self._changes is not None:
            return own
        hidden = files.TOKENIZER if "tokenizer.json" in own else ()
        return {name: content for name, content in base.items() if name not in hidden} | own

    def _implied(self, base: Settings) -> Settings:
        values, mapping = dict(base.values), self._options.get("auto_mapping")
        if ending := CLASSES.get(str(self._options.get("task_type"))):
            values["architectures"] = [stem_of(family_of(base).architecture) + ending]
        elif self.whole and isinstance(mapping, dict) and mapping.get("base_model_class"):
            values["architectures"] = [mapping["base_model_class"]]
        family = family_of(Settings(values))
        config = family.config(Settings(values))
        rows = {name.removeprefix(family.prefix): len(each) for name, each in self.whole.items() if each.ndim == 2}

        def resized(parameter: str, usual: int) -> int | None:
            count = rows.get(family.stored(parameter).names[0].removeprefix(family.prefix))
            return None if count == usual else count

        if (head := config.head) and head.kind != "fill" and (labels := resized("head.weight", head.outputs)):
            values |= {"num_labels": labels, "id2label": None, "label2id": None}
        if not config.image and (tokens := resized("embedding.weight", config.vocabulary)):
            values["vocab_size"] = tokens
        return Settings(values)

    def _check_options(self) -> None:
        options = self._options
        refused = [key for key, value in options.items() if value and key not in FOLLOWED]
        refused += ["init_lora_weights"] * (options.get("init_lora_weights") not in PLAIN_STARTS)
        if refused := ["peft_type"] * (options.get("peft_type") != "LORA") + refused:
            raise UwagaError(
                f"{self.folder / files.ADAPTER} sets {refused[0]} to {options.get(refused[0])!r:.60}, which is not "
                "supported; merge this adapter into its base with PEFT, and load the result"
            )

    def _read_tensors(self) -> None:
        if not (file := next(filter(Path.exists, map(self.folder.joinpath, files.ADAPTER_WEIGHTS)), None)):
            raise UwagaError(f"{self.folder} has no weights: none of {', '.join(files.ADAPTER_WEIGHTS)}")
        sides: dict[str, dict[str, Tensor]] = {}
        for key, tensor in TensorFile(file).tensors.items():
            if not tensor.is_floating_point():
                raise UwagaError(f"{key} in {file} is {tensor.dtype}; only adapters of float weights load")
            if not (found := FACTOR.fullmatch(name := key.removeprefix(WRAPPER))):
                self.whole[name.replace(".base_layer.", ".")] = tensor.clone()
            elif tensor.ndim < 2:
                raise UwagaError(f"{key} in {file} has the shape {list(tensor.shape)}, but should be a matrix")
            else:  # an embedding's pair is stored transposed, so its sides swap
                side, matrix = found["side"] or "AB"[found["table"] == "A"], tensor.float().flatten(1).clone()
                sides.setdefault(found["module"], {})[side] = matrix.T if found["table"] else matrix
        if not sides and not self.whole:
            raise UwagaError(f"{file} holds no tensors")
        for module, pair in sides.items():
            rank = self._rank(module)
            if len(pair) < 2 or not len(pair["A"]) == pair["B"].shape[1] == rank:
                raise UwagaError(f"{file} should hold both lora_A and lora_B for {module}, each of rank {rank}")
            alpha = real(f"{files.ADAPTER}'s lora_alpha", self._for_module("lora_alpha", "alpha_pattern", module))
            scale = alpha / (math.sqrt(rank) if self._options.get("use_rslora") else rank)
            self.factors[f"{module}.weight"] = Factors(pair["A"], pair["B"], scale)

    def _rank(self, module: str) -> int:
        return whole(f"{files.ADAPTER}'s r", self._for_module("r", "rank_pattern", module), 1)

    def _for_module(self, option: str, exceptions: str, module: str) -> Any:
        """The first exception whose pattern matches the last parts of the module's name, or else the option."""
        try:
            for pattern, value in (self._options.get(exceptions) or {}).items():
                if module and re.fullmatch(rf"(.*\.)?(?:{pattern})", module):
                    return value
        except (AttributeError, re.error):
            raise UwagaError(f"{files.ADAPTER}'s {exceptions} should map patterns of names to numbers") from None
        return self._options.get(option, 8)


def changes_between(base: Settings, changed: Settings) -> dict[str, Any]:
    """What `AdapterFolder.settings` reads."""
    different = {key: each for key, each in changed.values.items() if (key, each) not in base.values.items()}
    return {"format_version": FORMAT_VERSION, "set": different, "unset": sorted(base.values.keys() - changed.values)}


def fingerprint(folder: Path) -> str:
    """Of a base in a folder, which has no commit to record, and which another run may replace."""
    digest = hashlib.blake2b(digest_size=8)
    entry = next(filter(Path.exists, map(folder.joinpath, files.WEIGHTS)), None)
    for path in files.weight_files(entry) if entry else ():
        with suppress(OSError), open(path, "rb", buffering=0) as file:  # reading the weights reports it
            size = path.stat().st_size
            for at in range(SAMPLES):
                file.seek(size * at // SAMPLES)
                digest.update(file.read(64))
    return digest.hexdigest()


def _json(file: Path) -> dict[str, Any]:
    return files.parse(file, files.read(file))

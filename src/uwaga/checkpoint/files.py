"""The names of a checkpoint's files, and the reading of those that are JSON."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from uwaga.errors import UwagaError

CONFIG, GENERATION = "config.json", "generation_config.json"
WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
"""In order of preference."""
ADAPTER, ADAPTER_WEIGHTS = "adapter_config.json", ("adapter_model.safetensors", "adapter_model.bin")
CHANGES = "adapter_changes.json"
"""Our own: how the config.json that an adapter needs differs from its base's."""
TOKENIZER = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "additional_chat_templates/tool_use.jinja",
    "vocab.json",
    "merges.txt",
    "vocab.txt",
    "tokenizer.model",
    "spiece.model",
    "source.spm",
    "target.spm",
    "target_vocab.json",
)
PREPROCESSOR, PROCESSOR = "preprocessor_config.json", "processor_config.json"
MODULES, SENTENCE_BERT, SENTENCE = "modules.json", "sentence_bert_config.json", "config_sentence_transformers.json"
PREPARATION = (PREPROCESSOR, PROCESSOR, MODULES, SENTENCE_BERT, SENTENCE)
"""How images are prepared, and how sentence-transformers turns hidden states into one vector."""
SIDE = (GENERATION, *TOKENIZER, *PREPARATION)


class Module(NamedTuple):
    """An entry of modules.json."""

    kind: str  # the class's bare name if it is sentence-transformers' own, whose paths have changed; else its path
    path: str  # a folder beside modules.json, or "" for none of its own

    @property
    def config(self) -> str:
        return f"{self.path}/{CONFIG}"

    @property
    def weights(self) -> list[str]:
        """The files that may hold them, in order of preference."""
        return [f"{self.path}/{name}" for name in WEIGHTS[::2] if self.kind in ("Dense", "LayerNorm")]


def is_adapter(folder: Path) -> bool:
    """A folder that has both an adapter and a whole model is that model."""
    return (folder / ADAPTER).exists() and not any((folder / name).exists() for name in WEIGHTS)


def side_files(folder: Path) -> dict[str, bytes]:
    """All that a model needs besides its config.json and its weights, by name relative to the folder."""
    names = [*SIDE]
    for module in module_folders(folder):
        names += [module.config, *[name for name in module.weights if (folder / name).exists()][:1]]
    return {name: read(folder / name) for name in names if (folder / name).exists()}


def module_folders(folder: Path) -> list[Module]:
    """The modules that have a folder of their own."""
    found = [each for each in modules(read(folder / MODULES)) if each.path] if (folder / MODULES).exists() else []
    for module in found:
        if (folder / module.path).is_symlink():  # the Hugging Face cache links files, but never folders
            raise UwagaError(f"{MODULES} names {module.path}, which is a link; copy that folder into {folder}")
    return found


def modules(content: bytes) -> list[Module]:
    entries, found = _json(MODULES, content), []
    if not isinstance(entries, list) or not all(isinstance(each, dict) and "type" in each for each in entries):
        raise UwagaError(f"{MODULES} should hold a list of modules, each with a type and a path")
    for entry in entries:
        kind, path = str(entry["type"]), entry.get("path", "")
        if not isinstance(path, str) or not re.fullmatch(r"(\w[\w .-]{0,99})?", path):
            raise UwagaError(f"{MODULES} names the path {path!r:.80}; a module's folder must lie directly beside it")
        found.append(Module(kind.rpartition(".")[2] if kind.startswith("sentence_transformers.") else kind, path))
    return found


def read(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise UwagaError(f"cannot read {file}: {error.strerror}") from error


def parse(name: object, content: bytes) -> dict[str, Any]:
    if not isinstance(parsed := _json(name, content), dict):
        raise UwagaError(f"{name} should hold a JSON object")
    return parsed


def parse_side(side: Mapping[str, bytes], name: str) -> dict[str, Any]:
    """One of `side_files`. If it is not there, it says nothing."""
    return parse(name, side.get(name, b"{}"))


def weight_files(entry: Path) -> list[Path]:
    """The file itself, or the shards that it lists if it is an index."""
    if not entry.name.endswith(".index.json"):
        return [entry]
    places = parse(entry, read(entry)).get("weight_map")
    if not isinstance(places, dict) or not all(_is_shard(name) for name in places.values()):
        raise UwagaError(f"{entry} should have a weight_map that names .safetensors or .bin files beside it")
    return [entry.parent / name for name in sorted(set(places.values()))]


def _json(name: object, content: bytes) -> Any:
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise UwagaError(f"{name} is not valid JSON: {error}") from error


def _is_shard(name: object) -> bool:
    return isinstance(name, str) and Path(name).name == name and name.endswith((".safetensors", ".bin"))

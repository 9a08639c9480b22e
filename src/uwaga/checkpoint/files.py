"""The names of a checkpoint's files, and the reading of those that are JSON."""

import json
from pathlib import Path
from typing import Any

from uwaga.errors import UwagaError

CONFIG, GENERATION = "config.json", "generation_config.json"
WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
"""In order of preference."""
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


def read(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise UwagaError(f"cannot read {file}: {error.strerror}") from error


def parse(name: object, content: bytes) -> dict[str, Any]:
    try:
        parsed = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise UwagaError(f"{name} is not valid JSON: {error}") from error
    if not isinstance(parsed, dict):
        raise UwagaError(f"{name} should hold a JSON object")
    return parsed


def weight_files(entry: Path) -> list[Path]:
    """The file itself, or the shards that it lists if it is an index."""
    if not entry.name.endswith(".index.json"):
        return [entry]
    places = parse(entry, read(entry)).get("weight_map")
    if not isinstance(places, dict) or not all(_is_shard(name) for name in places.values()):
        raise UwagaError(f"{entry} should have a weight_map that names .safetensors or .bin files beside it")
    return [entry.parent / name for name in sorted(set(places.values()))]


def _is_shard(name: object) -> bool:
    return isinstance(name, str) and Path(name).name == name and name.endswith((".safetensors", ".bin"))

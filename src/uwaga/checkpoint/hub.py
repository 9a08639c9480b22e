"""Finds a model's folder: on disk, in the Hugging Face cache, or by downloading it there."""

import logging
import os
from contextlib import suppress
from pathlib import Path

from uwaga.checkpoint import files
from uwaga.errors import UwagaError
from uwaga.families import Settings, family_of
from uwaga.families.presets import PRESETS

log = logging.getLogger("uwaga")

SPARE = {*files.TOKENIZER} - {"tokenizer.json", "tokenizer_config.json", "chat_template.jinja"}
"""Not worth a request beside a tokenizer.json."""


def is_preset(name: object) -> bool:
    """A folder with a preset's name is that folder."""
    return isinstance(name, str) and name in PRESETS and not os.path.isdir(name)


def locate(name: str | os.PathLike[str], revision: str | None = None, weights: bool = True) -> Path:
    """A model that is in the cache costs no request. Without `weights`, only its small files are fetched."""
    if not isinstance(name, str | os.PathLike) or not name:
        raise UwagaError(f"a model is a folder or a name on the Hugging Face Hub, not {name!r:.60}")
    path = Path(os.path.expanduser(name))
    if os.path.isdir(path):
        if revision:
            raise UwagaError(f"{name} is a folder, so it has no revision {revision!r}")
        return path
    if os.path.exists(path):
        raise UwagaError(f"{name} is a file; give the folder that holds config.json and the weights")
    if not isinstance(name, str) or name.startswith((".", "/", "~")) or name.count("/") > 1:
        raise UwagaError(f"there is no folder {name}")
    if is_preset(name):
        raise UwagaError(f'{name} is a preset, which has no trained weights; uwaga.create("{name}") makes a new one')
    try:
        return _cached(name, revision, weights) or _cached_adapter(name, revision) or _download(name, revision, weights)
    except UwagaError:
        raise
    except Exception as error:  # the hub's client raises its own errors, its HTTP library's and the system's
        reason = " ".join(str(error).split())
        raise UwagaError(f"{name} is not a folder, and the Hugging Face Hub did not give it: {reason}") from error


def _cached(name: str, revision: str | None, weights: bool) -> Path | None:
    """Another program may have fetched only some of the files, or a download may have been cut short."""
    from huggingface_hub import get_cached_repo_tree, is_offline_mode, try_to_load_from_cache
    from huggingface_hub.errors import CachedRepoTreeNotFoundError

    if not isinstance(config := try_to_load_from_cache(name, files.CONFIG, revision=revision), str):
        return None
    folder = Path(config).parent
    modules, offered = files.module_folders(folder), set()
    with suppress(CachedRepoTreeNotFoundError):  # a download of ours leaves the list of the model's files
        offered = {file.path for file in get_cached_repo_tree(name, revision=revision)}
    if offered:
        needed = {*files.SIDE, *(module.config for module in modules)} - (
            SPARE if "tokenizer.json" in offered else set()
        )
        if not all((folder / file).exists() for file in needed & offered):
            return None
    elif not is_offline_mode():
        tokenizers = ("tokenizer.json", "vocab.json", "tokenizer.model")  # one that is known to be absent counts too
        if _is_encoder(folder) or not any(try_to_load_from_cache(name, each, revision=revision) for each in tokenizers):
            return None
    entries = [folder / entry for entry in files.WEIGHTS if (folder / entry).exists()]
    whole = bool(entries) and all(file.exists() for file in files.weight_files(entries[0]))
    whole &= all(any((folder / file).exists() for file in module.weights) for module in modules if module.weights)
    return folder if whole or not weights else None


def _cached_adapter(name: str, revision: str | None) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    if not isinstance(config := try_to_load_from_cache(name, files.ADAPTER, revision=revision), str):
        return None
    folder = Path(config).parent
    return (
        folder
        if files.is_adapter(folder) and any(map(Path.exists, map(folder.joinpath, files.ADAPTER_WEIGHTS)))
        else None
    )


def _download(name: str, revision: str | None, weights: bool) -> Path:
    """Small files come first, so a folder with all its weights is complete. An adapter's are always fetched."""
    from huggingface_hub import hf_hub_download, list_repo_files, snapshot_download

    log.warning("Downloading %s from the Hugging Face Hub.", name)
    folder = _download_config(name, revision)
    commit, plain = folder.name, (folder / files.CONFIG).exists()
    snapshot_download(name, revision=commit, allow_patterns=[*files.SIDE])
    if modules := files.module_folders(folder):
        snapshot_download(name, revision=commit, allow_patterns=[module.config for module in modules])
    if weights or not plain:
        if plain:
            family_of(_settings(folder))  # refuse before the long wait
        offered = list_repo_files(name, revision=commit)
        for module in modules:
            if entry := next((entry for entry in module.weights if entry in offered), None):
                hf_hub_download(name, entry, revision=commit)
        if entry := next((entry for entry in (*files.WEIGHTS, *files.ADAPTER_WEIGHTS) if entry in offered), None):
            for small in (files.ADAPTER, files.CHANGES) if entry in files.ADAPTER_WEIGHTS else ():
                if small in offered:
                    hf_hub_download(name, small, revision=commit)
            for file in files.weight_files(Path(hf_hub_download(name, entry, revision=commit))):
                hf_hub_download(name, file.name, revision=commit)
    return folder


def _download_config(name: str, revision: str | None) -> Path:
    """The folder of a model's config.json, or else of an adapter's config."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import RemoteEntryNotFoundError

    try:
        return Path(hf_hub_download(name, files.CONFIG, revision=revision)).parent
    except RemoteEntryNotFoundError:
        with suppress(RemoteEntryNotFoundError):
            return Path(hf_hub_download(name, files.ADAPTER, revision=revision)).parent
        raise


def _settings(folder: Path) -> Settings:
    return Settings(files.parse(files.CONFIG, files.read(folder / files.CONFIG)))


def _is_encoder(folder: Path) -> bool:
    """One runs without its modules.json or its image settings, and then gives other results."""
    try:
        settings = _settings(folder)
        return not family_of(settings).config(settings).generates
    except UwagaError:  # opening the checkpoint will say why
        return False

"""Finds a model's folder: on disk, in the Hugging Face cache, or by downloading it there."""

import logging
import os
from contextlib import suppress
from pathlib import Path

from uwaga.checkpoint import files
from uwaga.errors import UwagaError
from uwaga.families import Settings, family_of

log = logging.getLogger("uwaga")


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
    try:
        return _cached(name, revision, weights) or _download(name, revision, weights)
    except UwagaError:
        raise
    except Exception as error:  # the hub's client raises its own errors, its HTTP library's and the system's
        reason = " ".join(str(error).split())
        raise UwagaError(f"{name} is not a folder, and the Hugging Face Hub did not give it: {reason}") from error


def _cached(name: str, revision: str | None, weights: bool) -> Path | None:
    from huggingface_hub import is_offline_mode, snapshot_download, try_to_load_from_cache
    from huggingface_hub.errors import LocalEntryNotFoundError

    tokenizers = ("tokenizer.json", "vocab.json", "tokenizer.model")
    if not (is_offline_mode() or any(try_to_load_from_cache(name, each, revision=revision) for each in tokenizers)):
        return None  # another program may have fetched only the weights; a file known to be absent counts as found
    try:  # the cache knows which files the model has, so this notices a download that was cut short
        needed = [files.CONFIG, files.GENERATION, "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"]
        needed += ["source.spm", "target.spm"]
        folder = Path(snapshot_download(name, revision=revision, allow_patterns=needed, local_files_only=True))
    except LocalEntryNotFoundError:
        return None
    entries = [folder / entry for entry in files.WEIGHTS if (folder / entry).exists()]
    whole = bool(entries) and all(file.exists() for file in files.weight_files(entries[0]))
    return folder if (folder / files.CONFIG).exists() and (whole or not weights) else None


def _download(name: str, revision: str | None, weights: bool) -> Path:
    """Small files come first, so a folder with all its weights is complete."""
    from huggingface_hub import hf_hub_download, list_repo_files, snapshot_download
    from huggingface_hub.errors import EntryNotFoundError

    log.warning("Downloading %s from the Hugging Face Hub.", name)
    folder = Path(hf_hub_download(name, files.CONFIG, revision=revision)).parent
    commit, small = folder.name, [files.GENERATION, *files.TOKENIZER]
    snapshot_download(name, revision=commit, allow_patterns=small)
    with suppress(EntryNotFoundError):  # asking for a file by name makes the cache remember that there is none
        hf_hub_download(name, "tokenizer.json", revision=commit)
    if weights:
        family_of(Settings(files.parse(files.CONFIG, files.read(folder / files.CONFIG))))  # refuse before the long wait
        offered = list_repo_files(name, revision=commit)
        if entry := next((entry for entry in files.WEIGHTS if entry in offered), None):
            for file in files.weight_files(Path(hf_hub_download(name, entry, revision=commit))):
                hf_hub_download(name, file.name, revision=commit)
    return folder

"""`uwaga export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from uwaga.cli.options import MODEL_HELP, Adapter, Revision
from uwaga.errors import UwagaError


def export(
    model: Annotated[str, Argument(help=f"{MODEL_HELP} It may be an adapter.")],
    *,
    out: Annotated[str, Option(metavar="DIR", help="The folder to write.")],
    merge: Annotated[bool, Option("--merge", help="Fold the adapter into its base's weights.")] = False,
    adapter: Adapter = None,
    revision: Revision = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a model that is in the folder.")] = False,
) -> None:
    """Write a model as a Hugging Face folder, or an adapter as PEFT's. With --merge, an adapter becomes a model."""
    from uwaga.checkpoint import Checkpoint, adapters, files, save

    if not out:
        raise UwagaError("--out takes the name of a folder")
    folder = Path(out).expanduser()
    if not overwrite and any((folder / name).exists() for name in (*files.WEIGHTS, *files.ADAPTER_WEIGHTS)):
        raise UwagaError(f"{out} already holds a model; choose another folder, or add --overwrite")
    source = Checkpoint(model, revision, adapter)
    if source.adapter and not merge:
        adapters.write(folder, source, source.layers, source.blocks)
    else:
        save(folder, source, adapters.merged(source.blocks, source.layers))

"""The options that commands share, and the loading of the model that they name."""

import gc
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

if TYPE_CHECKING:
    from uwaga.model import Model

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

ModelName = Annotated[str, Option("--model", "-m", help="A folder, or a name on the Hugging Face Hub.")]
PrecisionName = Annotated[str, Option("--precision", help="auto (the checkpoint's own), float32, bfloat16 or int8.")]
Device = Annotated[str, Option(help="cpu or cuda.")]
Threads = Annotated[int | None, Option(help="By default, one for each core.")]
Revision = Annotated[str | None, Option(help="A branch, tag or commit on the Hub.")]
Json = Annotated[bool, Option("--json", help="Print JSON, one object a line.")]


def load_model(name: str, **options: Any) -> "Model":
    gc.disable()  # importing PyTorch makes a million objects, none of them garbage
    try:
        from uwaga.model import load

        return load(name, **options)
    finally:
        gc.freeze()
        gc.enable()

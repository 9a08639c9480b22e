"""`uwaga embed`, `classify`, `fill`, `tag` and `answer`."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from uwaga.cli import showing
from uwaga.cli.common import load_model
from uwaga.cli.job import Job, one_text, refuse_paths
from uwaga.cli.options import Files, Labels, Loading, ModelName, ModelOrDefault, Template, Text, Top, split_labels
from uwaga.cli.picking import Picker, Roles, TextOrImage, TextPairOrImage
from uwaga.data.names import CONTEXT_NAMES, QUESTION_NAMES, TEXT_NAMES
from uwaga.data.pictures import names_an_image
from uwaga.errors import UwagaError

if TYPE_CHECKING:
    from uwaga.model import Model

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
ZERO_SHOT = "facebook/bart-large-mnli"
VISION = "google/vit-base-patch16-224"
FILLER = "google-bert/bert-base-uncased"
TAGGER = "dslim/bert-base-NER"
ANSWERER = "distilbert/distilbert-base-cased-distilled-squad"
SHOWN = 5  # of a model's own labels, for a lone input


def embed(
    texts: Annotated[list[str] | None, Argument(help="Texts, or images' paths. Without them, see --input.")] = None,
    *,
    prompt: Annotated[str | None, Option(help="The name of one of the model's prompts, or a text to go first.")] = None,
    normalize: Annotated[
        bool | None, Option("--normalize/--no-normalize", help="To length 1. By default, as the model says.")
    ] = None,
    truncate: Annotated[bool, Option("--truncate", help="Cut a long text, and do not read it in windows.")] = False,
    model: ModelOrDefault = None,
    files: Files,
    loading: Loading,
) -> None:
    """Turn texts or images into vectors. An --output that ends in .npy is one array."""
    rows = _image_rows(texts or []) or [{"text": text} for text in texts or []]
    job = Job(rows, files, TextOrImage(files.column, blanks=True), showing.EMBEDDING)
    loaded = _suiting(job, model or (VISION if job.picker.images else EMBEDDER), loading)
    job.run(partial(loaded.embed, prompt=prompt, normalize=normalize, truncate=truncate))


def classify(
    texts: Annotated[
        list[str] | None, Argument(help="A text, the two of a pair, or images' paths. Without them, see --input.")
    ] = None,
    *,
    labels: Labels = None,
    top: Top = None,
    multi_label: Annotated[bool, Option("--multi-label", help="Judge each label by itself.")] = False,
    template: Template = None,
    model: ModelOrDefault = None,
    files: Files,
    loading: Loading,
) -> None:
    """Label a text, a pair of texts or an image, with the model's labels or with your own --labels."""
    texts = texts or []
    if not (rows := _image_rows(texts)) and texts:
        if len(texts) > 2:
            raise UwagaError(f"{len(texts)} arguments, but a text is one and a pair two; put a text in quotation marks")
        rows = [dict(zip(("text", "text_pair"), texts, strict=False))]
    several = multi_label or (top or 1) > 1
    picker = TextOrImage if labels and len(texts) < 2 else TextPairOrImage
    job = Job(
        rows, files, picker(files.column), showing.LABELS if several else showing.BEST_LABEL, beside=showing.LABELS
    )
    if labels and ((job.picker.images and not (model and job.picker.either)) or len(job.picker.columns) > 1):
        raise UwagaError("--labels is for single texts; an image or a pair takes the model's own labels")
    if top is None and not multi_label:
        top = (None if labels else SHOWN) if job.alone else 1
    loaded = _suiting(job, model or (VISION if job.picker.images else ZERO_SHOT if labels else CLASSIFIER), loading)
    options = {"labels": split_labels(labels), "top": top, "multi_label": multi_label or None, "template": template}
    job.run(partial(loaded.classify, **options))


def fill(
    text: Text = None,
    *,
    top: Annotated[int, Option(help="How many words for each mask.")] = 5,
    model: ModelName = FILLER,
    files: Files,
    loading: Loading,
) -> None:
    """Find the likeliest words for each \\[MASK] in a text."""
    job = Job(one_text(text), files, Picker(files.column), showing.FILLS)
    job.run(partial(load_model(model, loading).fill, top=top))


def tag(text: Text = None, *, model: ModelName = TAGGER, files: Files, loading: Loading) -> None:
    """Find the names of people, places and the like in a text."""
    job = Job(one_text(text), files, Picker(files.column), showing.ENTITIES)
    job.run(load_model(model, loading).tag)


def answer(
    question: Annotated[str | None, Argument(help="The question. Without it, the input has the questions.")] = None,
    *,
    context: Annotated[str | None, Option(help="The text with the answer. Without it, the input has that.")] = None,
    model: ModelName = ANSWERER,
    files: Files,
    loading: Loading,
) -> None:
    """Find the part of a context that answers a question."""
    given = {role: text for role, text in (("question", question), ("context", context)) if text is not None}
    if blank := [role for role, text in given.items() if not text.strip()]:
        raise UwagaError(f"the {blank[0]} is empty")
    refuse_paths(given.values())
    usual = {"question": QUESTION_NAMES, "context": (*CONTEXT_NAMES, *TEXT_NAMES)}
    wanted = {role: names for role, names in usual.items() if role not in given}
    picker = Roles(files.column, wanted or usual)
    job = Job([] if wanted else [given], files, picker, showing.ANSWER, by_line=question is None)
    loaded = load_model(model, loading)

    def pair(value: Any) -> Any:
        return value if isinstance(value, tuple) else (question or value, context or value)

    def task(values: Any, on_error: Any) -> Any:
        if isinstance(values, Iterator):
            return loaded.answer(map(pair, values), on_error=on_error)
        return loaded.answer(*pair(values))

    job.run(task)


def _image_rows(arguments: list[str]) -> list[dict[str, str]]:
    """Empty unless every argument names an image."""
    return [{"image": each} for each in arguments] if all(names_an_image(each, Path()) for each in arguments) else []


def _suiting(job: Job, name: str, loading: Loading) -> "Model":
    """The model, if it takes what the input holds. A pipe has shown nothing yet, and holds what the model takes."""
    model = load_model(name, loading)
    sees = model.config.image is not None
    settled = job.picker.columns and not job.picker.either
    if settled and job.picker.images and not sees:
        raise UwagaError(f"{name} reads text, but the input is images; choose a --column of text, or another --model")
    if settled and sees and not job.picker.images:
        raise UwagaError(
            f"{name} reads images, but the input is text; give an image's path, a folder, or a --column of paths"
        )
    job.picker.images = sees
    return model

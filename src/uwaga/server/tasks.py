"""The routes that are one call of a model: embeddings, and the tasks that OpenAI has no route for."""

import base64
from collections.abc import Callable, Iterable
from functools import partial
from typing import Annotated, Any, Generic, Literal, TypeVar

import numpy as np
from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from uwaga.images import stated_pixels
from uwaga.results import Label, Span
from uwaga.server import limits
from uwaga.server.bodies import Body, Many, Unused
from uwaga.server.errands import Current, Errand
from uwaga.server.replies import Json, Refused, check_scores, reply
from uwaga.tasks.filling import MASK
from uwaga.tasks.modules import unit
from uwaga.tasks.options import Options

router = APIRouter(prefix="/v1")

Item = TypeVar("Item")
Batch = Annotated[Many[Item], Field(max_length=limits.INPUTS)]
Pair = Annotated[list[str], Field(min_length=2, max_length=2, fail_fast=True)]
Phrase = Annotated[str, Field(max_length=limits.TEMPLATE)]
Top = Annotated[int | None, Field(ge=1, description="How many of the best to give.")]
IMAGES = "A model of images takes each as base64, or as a data: URL."


class Texts(Body):
    input: str | Batch[str]


class EmbedBody(Body):
    input: str | Batch[str] | Batch[int] | Batch[Many[int]] = Field(description=f"Token ids are refused. {IMAGES}")
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = Field(None, ge=1, description="Keeps the first so many, and scales them to length 1.")
    prompt: str | None = Field(None, description="The name of one of the checkpoint's prompts, or text to put first.")
    normalize: bool | None = None
    truncate: bool = False
    user: str | None = Unused


class RerankBody(Body):
    query: str
    documents: Batch[str]
    top_n: Top = None
    return_documents: bool = False


class ClassifyBody(Body):
    input: str | Batch[str | Pair] = Field(description=f"A list inside the list is a pair. {IMAGES}")
    labels: Many[Phrase] | None = Field(None, max_length=limits.LABELS, description="Your own, for zero-shot.")
    top: Top = None
    multi_label: bool | None = None
    template: Phrase | None = None


class FillBody(Texts):
    top: int = Field(5, ge=1, le=limits.LABELS)


class AnswerBody(Body):
    question: str
    context: str


class SummarizeBody(Texts):
    max_tokens: int | None = None
    min_tokens: int | None = None
    beams: int | None = None
    length_penalty: float | None = None
    no_repeat_ngram: int | None = None
    repetition_penalty: float | None = None


class TranslateBody(SummarizeBody):
    source: str | None = Field(None, description="A language's code, such as en.")
    target: str | None = None


class Results(BaseModel, Generic[Item]):
    model: str
    results: list[Item]
    warnings: list[str] = []


class Document(BaseModel):
    text: str


class Relevance(BaseModel):
    index: int
    relevance_score: float
    document: Document | None = None


@router.post("/embeddings")
async def embeddings(body: EmbedBody, errand: Current) -> Response:
    """A vector for each input, as OpenAI gives them."""
    served = errand.begin(body.model, "embed")
    if isinstance(body.input, list) and not isinstance(body.input[0], str):
        raise Refused("input must be text, since ids from a client's own tokenizer would give wrong vectors", "input")
    inputs = await _inputs(errand, body.input)
    _weigh(errand, [body.prompt or ""])

    def work() -> Response:
        vectors = served.model.embed(inputs, body.prompt, body.normalize, body.truncate)
        if body.dimensions and body.dimensions > vectors.shape[1]:
            raise Refused(f"dimensions can be at most this model's {vectors.shape[1]:,}", "dimensions")
        data = []
        for index, vector in enumerate(vectors):
            floats = np.asarray(unit(vector[: body.dimensions]) if body.dimensions else vector, "<f4")
            embedding = floats.tolist() if body.encoding_format == "float" else base64.b64encode(floats.data).decode()
            data.append({"object": "embedding", "index": index, "embedding": embedding})
        usage = dict.fromkeys(("prompt_tokens", "total_tokens"), errand.encoded_tokens)
        return reply({"object": "list", "data": data, "usage": usage, **errand.remarks()})

    return await errand.call_model(work)


@router.post("/rerank", response_model=Results[Relevance])
async def rerank(body: RerankBody, errand: Current) -> Response:
    """The documents in the order in which they suit the query."""
    model = errand.begin(body.model, "rerank").model
    _weigh(errand, [body.query, *body.documents])

    def told(index: int, score: float) -> Json:
        document = {"document": {"text": body.documents[index]}} if body.return_documents else {}
        return {"index": index, "relevance_score": score, **document}

    return await _results(errand, lambda: [told(*at) for at in model.rerank(body.query, body.documents, body.top_n)])


@router.post("/classify", response_model=Results[list[Label]])
async def classify(body: ClassifyBody, errand: Current) -> Response:
    """Each input's labels, best first."""
    model, inputs = errand.begin(body.model, "classify").model, await _inputs(errand, body.input)
    options = body.labels, body.top, body.multi_label, body.template
    return await _results(errand, lambda: model.classify(inputs, *options))


@router.post("/tag", response_model=Results[list[Span]])
async def tag(body: Texts, errand: Current) -> Response:
    """Each text's entities. Their places count Unicode code points."""
    model = errand.begin(body.model, "tag").model
    return await _results(errand, partial(model.tag, await _inputs(errand, body.input)))


@router.post("/fill", response_model=Results[list[Label] | list[list[Label]]])
async def fill(body: FillBody, errand: Current) -> Response:
    """The likeliest words for each text's [MASK], or a list of them for each of its masks."""
    model, texts = errand.begin(body.model, "fill").model, await _inputs(errand, body.input)
    masks = {MASK, getattr(model.tokenizer, "mask", None) or MASK}
    check_scores(body.top * sum(text.count(mask) for text in texts for mask in masks), "top")
    return await _results(errand, partial(model.fill, texts, body.top))


@router.post("/answer", response_model=Results[Span])
async def answer(body: AnswerBody, errand: Current) -> Response:
    """The one span of the context that answers the question."""
    model = errand.begin(body.model, "answer").model
    _weigh(errand, [body.question, body.context])
    return await _results(errand, lambda: [model.answer(body.question, body.context)])


@router.post("/translate", response_model=Results[str])
async def translate(body: TranslateBody, errand: Current) -> Response:
    """Each text's translation, with its lines kept."""
    call = partial(errand.begin(body.model, "translate").model.translate, source=body.source, target=body.target)
    return await _results(errand, partial(call, await _inputs(errand, body.input), **_options(errand, body)))


@router.post("/summarize", response_model=Results[str])
async def summarize(body: SummarizeBody, errand: Current) -> Response:
    """Each article's summary."""
    model, articles = errand.begin(body.model, "summarize").model, await _inputs(errand, body.input)
    return await _results(errand, partial(model.summarize, articles, **_options(errand, body)))


async def _results(errand: Errand, work: Callable[[], object]) -> Response:
    return await errand.call_model(lambda: reply({"results": work(), **errand.remarks()}))


def _options(errand: Errand, body: Body) -> Options:
    return {**body.options(), "adapter": errand.served.adapter}


async def _inputs(errand: Errand, given: str | list[Any]) -> list[Any]:
    inputs = [given] if isinstance(given, str) else given
    if errand.served.model.config.image:
        return await errand.call(lambda: [_image(errand, number, each) for number, each in enumerate(inputs, 1)])
    _weigh(errand, (text for each in inputs for text in (each if isinstance(each, list) else [each])))
    return [tuple(each) if isinstance(each, list) else each for each in inputs]


def _weigh(errand: Errand, texts: Iterable[str]) -> None:
    errand.large |= max(map(len, texts)) > limits.LARGE_TEXT


def _image(errand: Errand, number: int, given: object) -> bytes:
    """Only ever the bytes in the request: a string is never taken for a path or an address."""
    text = given if isinstance(given, str) else "?"
    try:
        data = base64.b64decode(text.partition(",")[2] if text.startswith("data:") else text, validate=True)
    except ValueError:
        raise Refused(f"input {number} must be an image, as base64 or a data: URL; none is fetched", "input") from None
    if (pixels := stated_pixels(data)) > limits.PIXELS:
        raise Refused(f"input {number} has {pixels:,} pixels, over the limit of {limits.PIXELS:,}; shrink it", "input")
    errand.large |= pixels > limits.LARGE_IMAGE
    return data

"""/v1/completions: continuing text or token ids, and scoring them."""

import asyncio
from collections.abc import Iterator
from functools import partial
from typing import Any

from fastapi import APIRouter, Response

from uwaga.engine import Scoring, Written
from uwaga.server import limits
from uwaga.server.bodies import CompletionBody
from uwaga.server.errands import Current, Errand
from uwaga.server.replies import Json, Refused, check_scores
from uwaga.server.writing import Kind, Run, schema_of, settle, spelt
from uwaga.tasks.generation import Prompt
from uwaga.tasks.prompts import is_many, one_or_many
from uwaga.text import TextStream, Tokenizer

router = APIRouter()

KIND = Kind("cmpl", "text_completion", "text_completion")
USUAL_TOKENS = 16


class Text:
    def __init__(self, tokenizer: Tokenizer, body: CompletionBody, prompt: list[Written], offset: int) -> None:
        """`prompt` is what to echo, and `offset` where the first token starts."""
        self._tokenizer, self._body, self._prompt, self._offset = tokenizer, body, prompt, offset

    def whole(self, tokens: list[Written]) -> Json:
        return self._piece(self._prompt + tokens)

    def opening(self) -> Iterator[Json]:
        if self._prompt or self._body.max_tokens == 0:
            yield self._piece(self._prompt)

    def chunks(self, token: Written) -> Iterator[Json]:
        if token.text or token.finish_reason or self._body.logprobs is not None:
            yield self._piece([token])

    def _piece(self, tokens: list[Written]) -> Json:
        return {
            "text": "".join(each.text for each in tokens),
            "logprobs": None if self._body.logprobs is None else self._logprobs(tokens),
            "finish_reason": "length" if self._body.max_tokens == 0 else tokens[-1].finish_reason,
        }

    def _logprobs(self, tokens: list[Written]) -> Json:
        table: Json = {"tokens": [], "token_logprobs": [], "top_logprobs": [], "text_offset": []}
        for token, logprob, text, rivals, *_ in tokens:
            top: Json = {}
            for rival, each in (*rivals, (token, logprob)):  # of two that are spelt alike, the likelier stays
                top.setdefault(spelt(self._tokenizer.piece(rival)), each)
            row = spelt(self._tokenizer.piece(token)), logprob, None if logprob is None else top, self._offset
            for column, value in zip(table.values(), row, strict=True):
                column.append(value)
            self._offset += len(text)
        return table


@router.post("/v1/completions")
async def completions(body: CompletionBody, errand: Current) -> Response:
    """Continues each prompt, and replies as OpenAI does. An encoder-decoder reads the prompt as its source."""
    errand.begin(body.model, "generate")
    given: list[Any] = list(body.prompt) if is_many(body.prompt) else [body.prompt]
    if len(given) * body.n > limits.TEXTS:
        raise Refused(f"the prompts times n make {len(given) * body.n:,}, over the limit of {limits.TEXTS}", "prompt")
    if body.best_of not in (None, body.n):
        raise Refused("best_of is not supported; ask for n texts with logprobs, and choose", "best_of")
    scored = body.echo and body.logprobs is not None
    if scored and errand.served.model.config.encoder:
        raise Refused("an encoder-decoder does not predict its source, so echo cannot go with logprobs", "echo")
    prompts, run = await errand.call(partial(_prepare, errand, body, given))
    scores = await _score(errand, prompts, body.logprobs or 0) if scored else {}

    def choices() -> Iterator[Text]:
        tokenizer = errand.served.model.tokenizer
        for at, (prompt, ids) in enumerate(zip(given, prompts, strict=True)):
            echo = _echo(tokenizer, prompt, ids, scores.get(at)) if body.echo else []
            offset = 0 if echo else len(prompt if isinstance(prompt, str) else tokenizer.words(ids))
            yield from (Text(tokenizer, body, echo, offset) for _ in range(body.n))

    return await run.answer(body, KIND, await errand.call(lambda: list(choices())), body.echo)


def _prepare(errand: Errand, body: CompletionBody, given: list[Any]) -> tuple[list[list[int]], Run]:
    generator = errand.served.model.generator
    most = body.max_tokens or generator.defaults.usual("max_tokens") or USUAL_TOKENS
    settled = settle(errand, body, body.logprobs or 0, {"max_tokens": most, "schema": schema_of(body)})
    read = generator.reader.prompt
    prompts: list[list[int]] = one_or_many(given, read, list) if given[1:] else [read(given[0])]
    if body.echo:
        check_scores(sum(map(len, prompts)) * body.n * (1 + (body.logprobs or 0)), "echo")
    return prompts, Run(errand, [Prompt(ids) for ids in prompts], settled, 0 if body.max_tokens == 0 else body.n)


async def _score(errand: Errand, prompts: list[list[int]], rivals: int) -> dict[int, Scoring]:
    """Before anything is generated, which then finds the prompts in the prefix cache."""
    generator = errand.served.model.generator
    adapter = generator.reader.adapter(errand.served.adapter)
    scores = {at: Scoring(ids, None, adapter, rivals) for at, ids in enumerate(prompts) if ids[1:]}
    errand.watch([*scores.values()])
    generator.engine.submit(scores.values())
    for each in scores.values():
        await asyncio.wrap_future(each.future)
    return scores


def _echo(tokenizer: Tokenizer, given: str | list[int], ids: list[int], score: Scoring | None) -> list[Written]:
    """Text comes back as it was given, whatever the tokenizer adds to it or loses."""
    pieces = list(map(TextStream(tokenizer, keep_control=isinstance(given, str)).push, ids))
    if isinstance(given, str):
        end = 0
        for at, piece in enumerate(pieces):
            pieces[at] = piece if given.startswith(piece, end) else ""
            end += len(pieces[at])
        pieces[-1] += given[end:]
    if score is None:
        return [Written(token, None, piece) for token, piece in zip(ids, pieces, strict=True)]
    logprobs: list[float | None] = [None, *score.future.result()]
    return list(map(Written, ids, logprobs, pieces, [(), *score.rivals]))

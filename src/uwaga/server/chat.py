"""/v1/chat/completions: the assistant's next turn."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from fastapi import APIRouter, Response

from uwaga.engine import Written
from uwaga.server.bodies import ChatBody, Message
from uwaga.server.errands import Current, Errand
from uwaga.server.replies import Json, Refused
from uwaga.server.tools import CallGuide, Calls, Offer
from uwaga.server.writing import Kind, Run, schema_of, settle, spelt
from uwaga.tasks.generation import Prompt
from uwaga.tasks.prompts import Reader, report_lost
from uwaga.text import Tokenizer
from uwaga.text.template import checked_messages

router = APIRouter()

KIND = Kind("chatcmpl", "chat.completion", "chat.completion.chunk")


class Turn:
    def __init__(self, tokenizer: Tokenizer, logprobs: bool, calls: Calls) -> None:
        self._tokenizer, self._wants_logprobs, self._calls = tokenizer, logprobs, calls

    def whole(self, tokens: list[Written]) -> Json:
        content = "".join(self._calls.push(each.text) for each in tokens)
        rest, calls, reason = self._finish(tokens[-1])
        message: Json = {"role": "assistant", "content": content + rest, "refusal": None}
        if calls:
            message |= {"content": content + rest or None, "tool_calls": calls}
        return {"message": message, "logprobs": self._logprobs(tokens), "finish_reason": reason}

    def opening(self) -> Iterator[Json]:
        yield _chunk({"role": "assistant", "content": ""})

    def chunks(self, token: Written) -> Iterator[Json]:
        content = self._calls.push(token.text)
        rest, calls, reason = self._finish(token) if token.finish_reason else ("", [], None)
        if content or rest or self._wants_logprobs:
            yield _chunk({"content": content + rest}, self._logprobs([token]))
        for index, call in enumerate(calls):
            yield _chunk({"tool_calls": [{"index": index, **call}]})
        if reason:
            yield _chunk({}, reason=reason)

    def _finish(self, last: Written) -> tuple[str, list[Json], str | None]:
        rest, calls = self._calls.finish()
        return rest, calls, "tool_calls" if calls and last.finish_reason == "stop" else last.finish_reason

    def _logprobs(self, tokens: list[Written]) -> Json | None:
        def entry(token: int, logprob: float | None) -> Json:
            piece = self._tokenizer.piece(token)
            return {"token": spelt(piece), "logprob": logprob, "bytes": list(piece)}

        if not self._wants_logprobs:
            return None
        content = [{**entry(*each[:2]), "top_logprobs": [entry(*rival) for rival in each.rivals]} for each in tokens]
        return {"content": content, "refusal": None}


def _chunk(delta: Json, logprobs: Json | None = None, reason: str | None = None) -> Json:
    return {"delta": delta, "logprobs": logprobs, "finish_reason": reason}


@router.post("/v1/chat/completions")
async def chat(body: ChatBody, errand: Current) -> Response:
    """Answers a conversation, and replies as OpenAI does."""
    tokenizer = errand.begin(body.model, "generate").model.tokenizer
    if body.top_logprobs and not body.logprobs:
        raise Refused("top_logprobs needs logprobs to be true", "top_logprobs")
    if len({body.max_tokens, body.max_completion_tokens} - {None}) > 1:
        raise Refused("max_tokens and max_completion_tokens differ; give one of them", "max_tokens")
    offer = Offer(body)
    run = await errand.call(partial(_prepare, errand, body, offer))
    return await run.answer(body, KIND, [Turn(tokenizer, body.logprobs, Calls(offer)) for _ in range(body.n)])


def _prepare(errand: Errand, body: ChatBody, offer: Offer) -> Run:
    generator, schema = errand.served.model.generator, offer.reply_schema(schema_of(body))
    tokenizer, most = generator.reader.need_tokenizer(), body.max_completion_tokens or body.max_tokens
    messages = [_for_template(each) for each in body.messages]
    if tokenizer.chats:
        ids = generator.reader.conversation(messages, offer.shown or None)
    elif not generator.reader.source_vocabulary:
        raise Refused(f"the model {body.model} has no chat template; give it a prompt at /v1/completions", "model")
    elif offer.shown:
        raise Refused(f"the model {body.model} has no chat template, so no place for tools", "tools")
    else:
        ids = _as_source(generator.reader, messages)
    strict = offer.strict_schema() if schema is None else None
    settled = settle(errand, body, body.top_logprobs, {"max_tokens": most, "schema": strict or schema})
    if strict and settled.guide:
        settled = settled._replace(guide=CallGuide(tokenizer, settled.guide))
    return Run(errand, [Prompt(ids, True, bool(offer.shown))], settled, body.n)


def _for_template(message: Message) -> Json:
    """Templates know the developer as the system, and take a call's arguments as a dict."""
    plain = message.model_dump(exclude_none=True)
    for call in plain.get("tool_calls", ()):
        with suppress(ValueError, RecursionError):  # a model's earlier mistake is shown to it as it was
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    return {**plain, "role": "system"} if message.role == "developer" else plain


def _as_source(reader: Reader, messages: list[Json]) -> list[int]:
    """An encoder-decoder with no template reads the messages as paragraphs."""
    text = "\n\n".join(each["content"] for each in checked_messages(messages))
    reader.check_characters(len(text))
    ids, lost = reader.need_tokenizer().encode_literal(text)
    report_lost(Counter(lost))
    return reader.prompt(ids)

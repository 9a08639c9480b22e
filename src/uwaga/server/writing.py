"""What both routes that write do: settle the options, run the sequences, and send the tokens whole or as events."""

import asyncio
import secrets
import time
from collections import deque
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, Protocol

from fastapi import Response
from fastapi.responses import StreamingResponse

from uwaga.engine import Written
from uwaga.server.bodies import Writing
from uwaga.server.errands import Errand
from uwaga.server.replies import Json, Refused, event, failure, reply
from uwaga.tasks.generation import Prompt
from uwaga.tasks.options import Options, Settled

PACE = 0.02  # seconds between a stream's writes. Each takes a core from the kernels, so quick tokens share one
BURST = 256  # tokens in one write. More, or an echo, are put into events off the loop, which serves everybody


class Choice(Protocol):
    """Puts one text in a route's format."""

    def whole(self, tokens: list[Written]) -> Json: ...

    def opening(self) -> Iterator[Json]: ...

    def chunks(self, token: Written) -> Iterator[Json]: ...


class Kind(NamedTuple):
    """What a route calls its ids, its replies and its chunks."""

    id: str
    whole: str
    chunk: str


def schema_of(body: Writing) -> Json | None:
    if not (wanted := body.response_format):
        return None
    if (wanted.type == "json_schema") != bool(wanted.json_schema):
        raise Refused("response_format has a json_schema if, and only if, that is its type", "response_format")
    return wanted.json_schema.body if wanted.json_schema else {"type": "object"} if wanted.type != "text" else None


def settle(errand: Errand, body: Writing, rivals: int, own: Options) -> Settled:
    """Where the checkpoint says nothing, OpenAI's default holds, which is to sample."""
    defaults = errand.served.model.generator.defaults
    bias = {int(token): each for token, each in (body.logit_bias or {}).items()}
    options: Options = {**body.options(), "logit_bias": bias, "adapter": errand.served.adapter, **own}
    if rivals:  # which a search does not report
        options["beams"] = 1
    decided = defaults.usual("do_sample") is False or (defaults.usual("beams") or 1) > 1
    settled = defaults.settle(options, None if decided and body.n == 1 else body.n)
    return settled._replace(sampling=settled.sampling._replace(rivals=rivals))


class Run:
    """The texts of one request, `count` for each prompt. The engine never waits for it, and seldom wakes it."""

    def __init__(self, errand: Errand, prompts: Sequence[Prompt], settled: Settled, count: int) -> None:
        """May be called on any thread. With a `count` of 0, nothing is written."""
        self._errand, self._prompt_tokens = errand, sum(len(each.ids) for each in prompts)
        self._unread: deque[tuple[int, Written]] = deque()
        self._news, self._asleep, self._tokens = asyncio.Event(), False, 0
        self._groups = [
            errand.served.model.generator.sequences(prompt, settled, count, partial(self._take, number * count))
            for number, prompt in enumerate(prompts if count else ())
        ]

    async def answer(self, body: Writing, kind: Kind, choices: Sequence[Choice], echo: bool = False) -> Response:
        errand, self._loop = self._errand, asyncio.get_running_loop()
        sequences = [each for group in self._groups for each in group]
        errand.watch(sequences)
        errand.served.model.generator.engine.submit(group[0] for group in self._groups)
        finished = asyncio.create_task(self._finish([each.future for each in sequences]))
        self._groups = []  # they refer back to this, and would wait for the garbage collector
        head = {"id": f"{kind.id}-{secrets.token_hex(12)}", "created": int(time.time()), **errand.remarks()}
        if body.stream:
            usage = body.stream_options.include_usage
            events = self._events({**head, "object": kind.chunk}, choices, finished, usage, echo)
            headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
            return StreamingResponse(events, headers=headers, media_type="text/event-stream")
        if error := await finished:
            raise error
        return await errand.call(partial(self._whole, {**head, "object": kind.whole}, choices))

    def _take(self, first: int, token: Written) -> None:
        """On the engine's thread."""
        if not self._tokens:
            self._errand.metrics.first_token.labels(self._errand.served.name).observe(self._seconds())
        self._tokens += 1
        self._unread.append((first + token.sample, token))
        if self._asleep:
            self._asleep = False
            with suppress(RuntimeError):  # the server has stopped
                self._loop.call_soon_threadsafe(self._news.set)

    async def _finish(self, futures: list[Any]) -> Exception | None:
        """The request's place is free from here on, however slowly its client reads."""
        try:
            for future in futures:
                await asyncio.wrap_future(future)
        except Exception as error:
            return error
        finally:
            self._errand.close()
            self._news.set()
        self._errand.metrics.speed.labels(self._errand.served.name).observe(self._tokens / self._seconds())
        return None

    def _whole(self, head: Json, choices: Sequence[Choice]) -> Response:
        texts: list[list[Written]] = [[] for _ in choices]
        for index, token in self._unread:
            texts[index].append(token)
        whole = [{"index": at, **choice.whole(texts[at])} for at, choice in enumerate(choices)]
        return reply({**head, "choices": whole, "usage": self._usage()})

    async def _events(
        self, head: Json, choices: Sequence[Choice], finished: asyncio.Task[Exception | None], usage: bool, echo: bool
    ) -> AsyncIterator[bytes]:
        head = {**head, "usage": None} if usage else head
        first, last = True, False
        while not last:
            self._asleep = True
            if not self._unread and not finished.done():
                await self._news.wait()
            self._news.clear()
            self._asleep, last = False, finished.done()
            tokens = [self._unread.popleft() for _ in range(len(self._unread))]
            work = partial(_as_events, head, choices, first, tokens)
            data = await self._errand.call(work) if len(tokens) > BURST or (first and echo) else work()
            first = False
            if data:
                yield data
                if not last:  # every stream waits for the same moment
                    await asyncio.wait([finished], timeout=PACE - self._loop.time() % PACE)
        if error := finished.result():
            yield b"data: %s\n\n" % failure(error).body
        else:
            yield (event({**head, "choices": [], "usage": self._usage()}) if usage else b"") + b"data: [DONE]\n\n"

    def _usage(self) -> Json:
        prompt, new = self._prompt_tokens, self._tokens
        return {"prompt_tokens": prompt, "completion_tokens": new, "total_tokens": prompt + new}

    def _seconds(self) -> float:
        return time.perf_counter() - self._errand.started


def _as_events(head: Json, choices: Sequence[Choice], first: bool, tokens: list[tuple[int, Written]]) -> bytes:
    opening = ((at, each) for at, choice in enumerate(choices if first else ()) for each in choice.opening())
    chunks = chain(opening, ((at, each) for at, token in tokens for each in choices[at].chunks(token)))
    return b"".join(event({**head, "choices": [{"index": at, **each}]}) for at, each in chunks)


def spelt(piece: bytes) -> str:
    """A token as OpenAI shows it."""
    try:
        return piece.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in piece)

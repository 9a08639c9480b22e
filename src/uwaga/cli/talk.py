"""`uwaga chat` and `uwaga generate`."""

import json
import sys
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

from uwaga.cli.common import DEFAULT_MODEL, load_generator, standard_input
from uwaga.cli.options import Decoding, Encoding, Json, Loading, ModelName
from uwaga.config import ENDLESS
from uwaga.errors import UwagaError
from uwaga.results import Completion

if TYPE_CHECKING:
    from uwaga.model import Model

HELP = "Type a message. Ctrl-C stops an answer, /clear starts afresh, and /exit or Ctrl-D leaves."


@dataclass(frozen=True)
class Manner:
    """How to answer, and how to print the answer."""

    options: dict[str, Any]
    n: int | None
    as_json: bool


def talk(
    context: Context,
    text: Annotated[str | None, Argument(help="The prompt. Without it, standard input is read.")] = None,
    *,
    model: ModelName = DEFAULT_MODEL,
    system: Annotated[str | None, Option(help="A system message, for chat.")] = None,
    n: Annotated[int | None, Option("--n", "-n", help="Sample this many answers.")] = None,
    schema: Annotated[str | None, Option(metavar="FILE", help="Answer in JSON that follows this schema.")] = None,
    encoding: Encoding = None,
    as_json: Json = False,
    decoding: Decoding,
    loading: Loading,
) -> None:
    """Both commands, which take the same options."""
    manner = Manner({**decoding.given(), "schema": None if schema is None else _schema(schema)}, n, as_json)
    opening = [] if system is None else [{"role": "system", "content": system}]
    if context.info_name == "generate":
        if opening:
            raise UwagaError("--system is for chat")
        prompt = standard_input("prompt", encoding).whole().rstrip("\n") if text is None else text
        _answer(load_generator(model, loading, "generate"), prompt, manner)
    elif text is not None or not (sys.stdin and sys.stdin.isatty()):
        message = standard_input("prompt", encoding).whole().strip() if text is None else text
        if not message.strip():
            raise UwagaError("the prompt is empty")
        _answer(load_generator(model, loading, "chat"), [*opening, {"role": "user", "content": message}], manner)
    elif n is not None:
        raise UwagaError("--n needs a message on the command line, since a conversation can follow only one answer")
    else:
        _converse(load_generator(model, loading, "chat"), opening, manner)


def _schema(file: str) -> Any:
    try:
        return json.loads(Path(file).expanduser().read_bytes())
    except (ValueError, RecursionError) as error:
        raise UwagaError(f"{file} should hold a JSON schema, but is not JSON: {error}") from None


def _answer(model: "Model", prompt: Any, manner: Manner) -> Completion:
    """Streams one answer as text. Several, or JSON, are printed when whole."""
    if manner.n is None and not manner.as_json:
        with model.stream(prompt, **manner.options) as stream:
            try:
                for piece in stream:
                    print(piece, end="", flush=True)
            finally:
                print()
            completions = [stream.completion]
    else:
        call: Any = model.generate if isinstance(prompt, str) else model.chat
        result = call(prompt, n=manner.n, **manner.options)
        completions = [result] if manner.n is None else result
        for number, completion in enumerate(completions, 1):
            whole = json.dumps(asdict(completion), ensure_ascii=False)
            print(whole if manner.as_json else f"--- {number} ---\n{completion.text}")
    if cut := [len(each.tokens) for each in completions if each.finish_reason == "length"]:
        cause = "--max-tokens" if cut[0] == manner.options.get("max_tokens") else "the model's limit"
        if model.config.context == ENDLESS and manner.options.get("max_tokens") is None:
            cause = "the default of --max-tokens"
        print(f"[cut off after {cut[0]:,} tokens by {cause}]", file=sys.stderr)
    return completions[0]


def _converse(model: "Model", opening: list[dict[str, str]], manner: Manner) -> None:
    with suppress(ImportError):
        import readline  # gives input() editing and history

        readline.parse_and_bind("set enable-bracketed-paste on")  # so that pasted lines are one message

    model.tokenizer.encode_chat([*opening, {"role": "user", "content": "Hello"}])  # a model that cannot chat fails now
    print(HELP, file=sys.stderr)
    history = list(opening)
    while True:
        try:
            if not sys.stdout.isatty():  # the prompt is no part of the results
                print("> ", end="", file=sys.stderr, flush=True)
            message = input("> " if sys.stdout.isatty() else "").strip()
        except EOFError:
            print(file=sys.stderr)
            return
        except KeyboardInterrupt:  # it may have been meant for an answer that had just ended
            print(f"\n{HELP}", file=sys.stderr)
            continue
        if message == "/exit":
            return
        if message == "/clear":
            history = list(opening)
        elif message.startswith("/") and message[1:].isalpha():
            print(HELP, file=sys.stderr)
        elif message:
            asked = [*history, {"role": "user", "content": message}]
            try:
                history = [*asked, {"role": "assistant", "content": _answer(model, asked, manner).text}]
            except KeyboardInterrupt:
                print("[stopped; this turn is forgotten]", file=sys.stderr)
            except UwagaError as error:
                print(f"uwaga: {error}", file=sys.stderr)

"""`uwaga chat` and `uwaga generate`."""

import json
import sys
from contextlib import suppress
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

from uwaga.cli.common import DEFAULT_MODEL, Device, Json, ModelName, PrecisionName, Revision, Threads, load_model
from uwaga.errors import UwagaError
from uwaga.results import Completion

if TYPE_CHECKING:
    from uwaga.model import Model

MAX_INPUT = 1 << 26  # characters of standard input; no context comes near

HELP = "Type a message. Ctrl-C stops an answer, /clear starts afresh, and /exit or Ctrl-D leaves."
LOADING = ("precision", "device", "threads", "revision")
SAMPLING = ("max_tokens", "temperature", "top_k", "top_p", "min_p", "repetition_penalty", "seed", "stop", "ignore_eos")


def talk(
    context: Context,
    text: Annotated[str | None, Argument(help="The prompt. Without it, standard input is read.")] = None,
    model: ModelName = DEFAULT_MODEL,
    system: Annotated[str | None, Option(help="A system message, for chat.")] = None,
    max_tokens: Annotated[int | None, Option(help="The most new tokens. By default, until the model stops.")] = None,
    temperature: Annotated[float | None, Option(help="0 is greedy. By default, the checkpoint's, or greedy.")] = None,
    top_k: Annotated[int | None, Option(help="Sample from this many best tokens; 0 is no limit.")] = None,
    top_p: Annotated[float | None, Option(help="Sample from the best tokens with this probability in all.")] = None,
    min_p: Annotated[float | None, Option(help="Sample from tokens at least this likely, beside the best.")] = None,
    repetition_penalty: Annotated[float | None, Option(help="Above 1, discourages tokens already seen.")] = None,
    seed: Annotated[int | None, Option(help="Makes sampling repeatable.")] = None,
    stop: Annotated[list[str] | None, Option(help="End at this string. May be repeated.")] = None,
    n: Annotated[int | None, Option("--n", "-n", help="Sample this many answers.")] = None,
    ignore_eos: Annotated[bool, Option("--ignore-eos", help="Go on past the end token.")] = False,
    precision: PrecisionName = "auto",
    device: Device = "cpu",
    threads: Threads = None,
    revision: Revision = None,
    as_json: Json = False,
) -> None:
    """Both commands, which take the same options."""
    given = context.params | {"stop": stop or None}
    opening = [] if system is None else [{"role": "system", "content": system}]
    if context.info_name == "generate":
        if opening:
            raise UwagaError("--system is for chat")
        prompt = _standard_input().rstrip("\n") if text is None else text
        _answer(_load(given), prompt, given)
    elif text is not None or not (sys.stdin and sys.stdin.isatty()):
        message = _standard_input().strip() if text is None else text
        if not message.strip():
            raise UwagaError("the prompt is empty")
        _answer(_load(given), [*opening, {"role": "user", "content": message}], given)
    elif n is not None:
        raise UwagaError("--n needs a message on the command line, since a conversation can follow only one answer")
    else:
        _converse(_load(given), opening, given)


def _load(given: dict[str, Any]) -> "Model":
    return load_model(given["model"], **{name: given[name] for name in LOADING})


def _standard_input() -> str:
    if not sys.stdin or sys.stdin.isatty():
        raise UwagaError("give the prompt as an argument, or pipe it in")
    sys.stdin.reconfigure(encoding="utf-8-sig", errors="strict", newline=None)  # type: ignore[union-attr]
    try:
        text = sys.stdin.read(MAX_INPUT + 1)
    except UnicodeDecodeError as error:
        raise UwagaError(f"standard input is not UTF-8 ({error.reason}); save or convert it as UTF-8") from error
    if len(text) > MAX_INPUT:
        raise UwagaError(f"standard input is longer than {MAX_INPUT:,} characters, which no model's context holds")
    if "\0" in text:
        raise UwagaError("standard input has zero bytes, so it is binary or UTF-16; save or convert it as UTF-8")
    return text


def _answer(model: "Model", prompt: Any, given: dict[str, Any]) -> Completion:
    """Streams one answer as text. Several, or JSON, are printed when whole."""
    options = {name: given[name] for name in SAMPLING}
    if given["n"] is None and not given["as_json"]:
        with model.stream(prompt, **options) as stream:
            try:
                for piece in stream:
                    print(piece, end="", flush=True)
            finally:
                print()
            completions = [stream.completion]
    else:
        call: Any = model.generate if isinstance(prompt, str) else model.chat
        result = call(prompt, n=given["n"], **options)
        completions = [result] if given["n"] is None else result
        for number, completion in enumerate(completions, 1):
            whole = json.dumps(asdict(completion), ensure_ascii=False)
            print(whole if given["as_json"] else f"--- {number} ---\n{completion.text}")
    if cut := [len(each.tokens) for each in completions if each.finish_reason == "length"]:
        cause = "--max-tokens" if cut[0] == given["max_tokens"] else "the model's limit"
        print(f"[cut off after {cut[0]:,} tokens by {cause}]", file=sys.stderr)
    return completions[0]


def _converse(model: "Model", opening: list[dict[str, str]], given: dict[str, Any]) -> None:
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
                history = [*asked, {"role": "assistant", "content": _answer(model, asked, given).text}]
            except KeyboardInterrupt:
                print("[stopped; this turn is forgotten]", file=sys.stderr)
            except UwagaError as error:
                print(f"uwaga: {error}", file=sys.stderr)

"""`uwaga serve`."""

import json
from typing import TYPE_CHECKING, Annotated

from typer import Option

from uwaga.cli.common import DEFAULT_MODEL, importing
from uwaga.cli.options import MODEL_HELP, Running
from uwaga.errors import UwagaError

if TYPE_CHECKING:
    from uwaga.server import Catalogue

KEY = "UWAGA_API_KEY"
CALLS = {  # each with the name of a model to fill in
    "chat": 'client.chat.completions.create(model=%s, messages=[{"role": "user", "content": "Hello"}])'
    ".choices[0].message.content",
    "generate": 'client.completions.create(model=%s, prompt="Once upon a time").choices[0].text',
    "embed": 'client.embeddings.create(model=%s, input="Hello").data[0].embedding[:4]',
}


def serve(
    *,
    model: Annotated[
        list[str] | None, Option("--model", "-m", metavar="[NAME=]MODEL", help=f"{MODEL_HELP} May be repeated.")
    ] = None,
    adapter: Annotated[
        list[str] | None, Option(metavar="NAME=DIR[@MODEL]", help="A LoRA adapter, to be chosen as the model NAME.")
    ] = None,
    host: Annotated[str, Option(help="The address to listen on; 0.0.0.0 is all of them.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any that is free.")] = 8000,
    api_key: Annotated[str | None, Option(envvar=KEY, metavar="KEY", help="What clients must send.")] = None,
    allow_no_key: Annotated[bool, Option("--allow-no-key", help="Listen beyond loopback without a key.")] = False,
    allow_host: Annotated[list[str] | None, Option(metavar="NAME", help="Another name that it is reached by.")] = None,
    allow_origin: Annotated[list[str] | None, Option(metavar="URL", help="A site whose pages may call it.")] = None,
    max_queue: Annotated[int | None, Option(min=1, help="The most requests at once for each model.")] = None,
    cache_tokens: Annotated[int | None, Option(help="Each model's room for keys and values.")] = None,
    cache_states: Annotated[int | None, Option(help="Each model's room for recurrent states.")] = None,
    step_tokens: Annotated[int | None, Option(help="Fewer keep streams smoother beside long prompts.")] = None,
    running: Running,
) -> None:
    """Serve models over HTTP, with OpenAI's API."""
    if api_key is not None and not (api_key and all("!" <= each <= "~" for each in api_key)):
        raise UwagaError("the API key must be one or more ASCII characters, with no blanks")
    with importing():
        from uwaga.server import Access, Catalogue, Server, create_app, limits, listen
        from uwaga.server.listening import is_loopback

    with listen(host, port, bool(api_key) or allow_no_key) as listener:
        sizes = {"cache_tokens": cache_tokens, "cache_states": cache_states, "step_tokens": step_tokens}
        with importing():
            names, queue = model or [DEFAULT_MODEL], max_queue or limits.QUEUE
            catalogue = Catalogue.load(names, adapter or [], queue, **running.given(), **sizes)
        address, port = listener.getsockname()[:2]
        origins = [each.rstrip("/") for each in allow_origin or ()]
        app = create_app(catalogue, Access(api_key, not is_loopback(address), [host, *(allow_host or ())], origins))
        reached = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
        url = f"http://[{reached}]:{port}" if ":" in reached else f"http://{reached}:{port}"
        Server(app, lambda: print(_snippet(catalogue, url, bool(api_key)), flush=True)).run([listener])


def _snippet(catalogue: "Catalogue", url: str, keyed: bool) -> str:
    """All of it is Python. It names the key's variable, never the key."""
    key = f'os.environ["{KEY}"]' if keyed else '"none"'
    lines = [f"# Serving at {url}, with the API's docs at {url}/docs", *["import os"] * keyed]
    lines += ["from openai import OpenAI", "", f'client = OpenAI(base_url="{url}/v1", api_key={key})']
    for name, served in catalogue.served.items():
        model, call = served.model, None
        if model.config.generates:
            call = CALLS["chat" if model.tokenizer.chats else "generate"]
        elif "embed" in model.tasks and not model.config.image:
            call = CALLS["embed"]
        lines.append(f"# {name}: {', '.join(sorted(model.tasks))}")
        lines += [f"print({call % json.dumps(name, ensure_ascii=False)})"] if call else []
    return "\n".join(lines)

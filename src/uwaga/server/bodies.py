"""The fields of requests to write text. Each is either followed or refused by name, and null leaves it unset."""

from typing import Annotated, Any, Literal, TypeVar, cast

from pydantic import BaseModel, ConfigDict, Field, model_validator

from uwaga.server import limits
from uwaga.tasks.options import Options

Item = TypeVar("Item")
Many = Annotated[list[Item], Field(min_length=1, fail_fast=True)]
Name = Annotated[str, Field(pattern=r"^[\w.-]{1,128}$")]
Unused = Field(None, description="Is taken, and changes no reply.")


class Part(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        return {name: each for name, each in given.items() if each is not None} if isinstance(given, dict) else given


class Echoed(Part):
    """Clients send earlier replies back with fields of their own added."""

    model_config = ConfigDict(extra="ignore")


class Body(Part):
    model: str = Field(description="A name from /v1/models.")

    def options(self) -> Options:
        """Those that have the same name and meaning in Python."""
        return cast(Options, {name: each for name, each in self if name in Options.__annotations__})


class StreamOptions(Part):
    include_usage: bool = False
    include_obfuscation: Literal[False] = False


class Schema(Part):
    name: str | None = None
    description: str | None = None
    body: dict[str, Any] = Field({}, alias="schema")
    strict: bool | None = Field(None, description="A schema is always followed strictly.")


class ResponseFormat(Part):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: Schema | None = None


class Writing(Body):
    max_tokens: int | None = Field(None, ge=1)
    n: int = Field(1, ge=1, le=limits.SAMPLES)
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    presence_penalty: float | None = Field(None, ge=-2, le=2)
    frequency_penalty: float | None = Field(None, ge=-2, le=2)
    logit_bias: dict[Annotated[str, Field(pattern=r"^-?[0-9]{1,18}$")], float] | None = None
    seed: int | None = None
    stop: str | Annotated[list[str | int], Field(fail_fast=True)] | None = Field(None, description="Strings or ids.")
    response_format: ResponseFormat | None = None
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    top_k: int | None = Field(None, ge=0)
    min_p: float | None = Field(None, ge=0, le=1)
    repetition_penalty: float | None = None
    min_tokens: int | None = Field(None, ge=0)
    ignore_eos: bool | None = None
    user: str | None = Unused


class CompletionBody(Writing):
    model_config = ConfigDict(json_schema_extra={"examples": [{"model": "NAME", "prompt": "Once upon a time"}]})

    prompt: str | Many[int] | Many[str] | Many[Many[int]]
    max_tokens: int | None = Field(None, ge=0, description="By default the checkpoint's, or 16.")
    echo: bool = False
    logprobs: int | None = Field(None, ge=0, le=limits.RIVALS)
    best_of: int | None = Field(None, description="May only equal n.")


class TextPart(Echoed):
    type: Literal["text"]
    text: str


class Call(Echoed):
    name: str
    arguments: str


class ToolCall(Echoed):
    id: str
    type: Literal["function"] = "function"
    function: Call


class Message(Echoed):
    role: Literal["developer", "system", "user", "assistant", "tool"]
    content: str | Annotated[list[TextPart], Field(fail_fast=True)] | None = None
    name: str | None = None
    tool_calls: Annotated[list[ToolCall], Field(fail_fast=True)] | None = None
    tool_call_id: str | None = None
    audio: None = None
    function_call: None = None


class Function(Part):
    name: Name
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool = False


class Tool(Part):
    type: Literal["function"]
    function: Function


class ChatBody(Writing):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"model": "NAME", "messages": [{"role": "user", "content": "Hello"}]}]}
    )

    messages: Many[Message] = Field(max_length=limits.MESSAGES)
    max_completion_tokens: int | None = Field(None, ge=1)
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=limits.RIVALS)
    tools: list[Tool] = Field([], max_length=limits.TOOLS, fail_fast=True)
    tool_choice: Literal["none", "auto", "required"] | Tool = "auto"
    parallel_tool_calls: bool = True
    modalities: list[Literal["text"]] = Field(["text"], fail_fast=True)
    store: Literal[False] = False
    service_tier: Literal["auto", "default"] = "auto"
    metadata: dict[str, Any] | None = Unused
    prompt_cache_key: str | None = Unused
    safety_identifier: str | None = Unused

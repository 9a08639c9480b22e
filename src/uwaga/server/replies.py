"""Replies as JSON and as events, and every failure in the shape of OpenAI's errors."""

import json
import logging
import traceback
from collections.abc import Mapping, Sequence
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic_core import to_json
from starlette.exceptions import HTTPException

from uwaga.errors import UwagaError
from uwaga.server import limits

log = logging.getLogger("uwaga.server")

Json = dict[str, Any]
KINDS = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}
NOT_AN_OBJECT = "the body must be a JSON object, sent with Content-Type: application/json"


class Refused(UwagaError):
    def __init__(self, message: str, param: str | None = None, status: int = 400, code: str | None = None) -> None:
        super().__init__(message)
        self.param, self.status, self.code = param, status, code


def check_scores(count: int, param: str) -> None:
    """A small request can ask for a reply too large to hold."""
    if count > limits.SCORES:
        raise Refused(f"{param} asks for {count:,} entries, over the limit of {limits.SCORES:,}; ask in parts", param)


def reply(content: object) -> Response:
    return Response(to_json(content), media_type="application/json")


def event(content: object) -> bytes:
    return b"data: %s\n\n" % to_json(content)


def failure(error: Exception) -> Response:
    """Non-ASCII is escaped, since a message may quote text that is not valid Unicode."""
    refused = _refused(error)
    kind = KINDS.get(refused.status, "invalid_request_error" if refused.status < 500 else "server_error")
    content = {"error": {"message": str(refused), "type": kind, "param": refused.param, "code": refused.code}}
    headers = getattr(error, "headers", None) or HEADERS.get(refused.status)
    return Response(json.dumps(content), refused.status, headers, "application/json")


async def handle(request: Request, error: Exception) -> Response:
    return failure(error)


def _refused(error: Exception) -> Refused:
    match error:
        case Refused():
            return error
        case UwagaError():
            return Refused(str(error))
        case RequestValidationError():
            return _invalid(error.errors())
        case HTTPException():
            return Refused(f"{error.detail}; /docs lists the routes and their fields", status=error.status_code)
    # The error's own message may quote a prompt.
    log.error("A request failed with %s:\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
    return Refused("the server failed; its log says where", status=500)


def _invalid(faults: Sequence[Mapping[str, Any]]) -> Refused:
    """Of a field that may have several forms, the one that was meant has the right type, or gets furthest."""
    if faults[0]["type"] == "json_invalid":
        return Refused(f"the body is not JSON: {faults[0]['ctx']['error']} at character {faults[0]['loc'][1]}")
    if len(faults[0]["loc"]) == 1:
        return Refused(NOT_AN_OBJECT)
    own = [each for each in faults if each["loc"][1] == faults[0]["loc"][1]]
    fault = max(own, key=lambda each: (not each["type"].endswith("_type"), len(each["loc"])))
    field, *path = fault["loc"][1:]
    forms = ("str", "int", "float", "bool")  # pydantic names the forms of a union as if they were fields
    steps = (f"[{at}]" if isinstance(at, int) else f".{at}" for at in path if at not in forms and "[" not in str(at))
    name = f"{field}{''.join(steps)}"[:200]
    if fault["type"] in ("extra_forbidden", "none_required"):
        return Refused(f"{name} is not supported; leave it out", name, code="unsupported_parameter")
    return Refused(f"{name}: {fault['msg']:.300}", name)

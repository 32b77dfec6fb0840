"""An OpenAI-compatible server on loopback, around DSPy engines."""

import hmac
import json
import time
import uuid
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from dspy import lm15
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from ...programs.runtime.context import Form, using
from .server import OWNER

HOST = "127.0.0.1"
MAX_BYTES = 20_000_000  # of a request


class Answer(NamedTuple):
    status: int
    body: Any
    headers: Mapping[str, str] = {}


def completion(
    text: str | None, finish_reason: str = "stop", tokens: tuple[int, int] = (1, 1), **message: Any
) -> Answer:
    choice = {"index": 0, "message": {"role": "assistant", "content": text, **message}, "finish_reason": finish_reason}
    usage = {"prompt_tokens": tokens[0], "completion_tokens": tokens[1], "total_tokens": sum(tokens)}
    return Answer(200, {"object": "chat.completion", "choices": [choice], "usage": usage})


def refusal(status: int, message: object, code: str | None = None) -> Answer:
    return Answer(status, {"error": {"message": str(message), "code": code}})


def application(engines: Mapping[str, Any], key: str | None = None, any_name: bool = False) -> Starlette:
    """Serves each engine as a model of its name. With `any_name`, the first also answers for names that none has."""

    def denied(request: Request) -> Answer | None:
        given = request.headers.get("Authorization", "").encode()
        wrong = key and not hmac.compare_digest(given, f"Bearer {key}".encode())
        return refusal(401, "The key is wrong.") if wrong else None

    async def models(request: Request) -> Response:
        listed = [
            {"id": name, "object": "model", "owned_by": OWNER, "max_model_len": engine.context}
            for name, engine in engines.items()
        ]
        return _response(denied(request) or Answer(200, {"object": "list", "data": listed}))

    async def chat(request: Request) -> Response:
        if answer := denied(request):
            return _response(answer)
        try:
            body = dict(await request.json())
        except ValueError, TypeError, RecursionError:
            return _response(refusal(400, "The request is not a JSON object."))
        if not (engine := engines.get(str(body.get("model")), next(iter(engines.values())) if any_name else None)):
            return _response(refusal(404, f"The models are: {', '.join(engines)}."))
        streamed, _ = body.pop("stream", False), body.pop("stream_options", None)
        return _response(await run_in_threadpool(_answer, engine, body), streamed)

    routes = [Route("/v1/models", models), Route("/v1/chat/completions", chat, methods=["POST"])]
    return Starlette(routes=routes, max_body_size=MAX_BYTES)


def _answer(engine: Any, body: dict[str, Any]) -> Answer:
    try:
        form = Form(**given) if (given := body.pop("reply_form", None)) else None
        extras = {name: body.pop(name) for name in ("chat_template_kwargs", "enable_thinking") if name in body}
        request = lm15.request_from_openai_chat(body)
        config = replace(request.config, extensions={**(request.config.extensions or {}), **extras} or None)
        with using(form=form):
            response = engine.complete(replace(request, config=config))
    except lm15.ContextLengthError as error:
        return refusal(400, error.message, "context_length_exceeded")
    except lm15.TransportError as error:
        return refusal(503, error.message)
    except (lm15.InvalidRequestError, lm15.UnsupportedFeatureError, ValueError, TypeError) as error:
        return refusal(400, error)
    answer = completion(
        response.text, response.finish_reason, (response.usage.input_tokens, response.usage.output_tokens)
    )
    answer.body.update(id=uuid.uuid4().hex, created=int(time.time()), model=request.model)
    return answer


def _response(answer: Answer, streamed: bool = False) -> Response:
    """A streamed reply comes in one piece."""
    if not (streamed and answer.status == 200):
        return JSONResponse(answer.body, answer.status, answer.headers)
    (choice,) = answer.body["choices"]
    choice["delta"] = choice.pop("message")
    chunk = json.dumps(answer.body | {"object": "chat.completion.chunk"})
    return Response(f"data: {chunk}\n\ndata: [DONE]\n\n", media_type="text/event-stream")

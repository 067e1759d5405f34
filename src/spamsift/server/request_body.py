"""Read and validate a request body, with a size limit and a timeout."""

import asyncio
import json
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

from fastapi import HTTPException, Request
from pydantic import ValidationError
from starlette.requests import ClientDisconnect

from spamsift.server.scheduler import make_overload_error
from spamsift.server.schemas import ErrorResponse, RequestBody

MAX_BODY_BYTES = 1_000_000
BODY_TIMEOUT_SECONDS = 30
LARGE_BODY_BYTES = 64_000
MAX_PENDING_LARGE_BODIES = 32
MAX_PARSE_DELAY_SECONDS = 0.02  # for a body of MAX_BODY_BYTES; proportional to the size
ERROR_STATUS_CODES = (400, 401, 408, 413, 422, 503)


def build_openapi_arguments(schema: type[RequestBody] | None) -> dict[str, Any]:
    """Return the arguments that document a route whose body is `schema`, or plain text if None."""
    content = (
        {"application/json": {"schema": schema.model_json_schema()}}
        if schema
        else {"text/plain": {"schema": {"type": "string"}}}
    )
    return {
        "openapi_extra": {"requestBody": {"required": True, "content": content}},
        "responses": {status_code: {"model": ErrorResponse} for status_code in ERROR_STATUS_CODES},
    }


class BodyReader:
    """Replaces FastAPI's body parsing, which has no size limit.

    Parsing blocks the event loop, so large bodies are parsed serially, each after a delay.
    """

    def __init__(self) -> None:
        self._parse_lock = asyncio.Lock()
        self._pending_count = 0

    async def read_json[Body: RequestBody](self, request: Request, schema: type[Body]) -> Body:
        return await self._read_body(request, lambda buffer: _parse_json(buffer, schema))

    async def read_text(self, request: Request) -> str:
        return await self._read_body(request, _decode_text)

    async def _read_body[Body](self, request: Request, parse: Callable[[bytearray], Body]) -> Body:
        buffer = bytearray()
        try:
            await _receive_body(request, buffer)
            if len(buffer) > LARGE_BODY_BYTES:
                await self._throttle_parsing(len(buffer))
            return parse(buffer)
        finally:
            buffer.clear()  # a traceback would retain it until the next garbage collection

    async def _throttle_parsing(self, byte_count: int) -> None:
        if self._pending_count >= MAX_PENDING_LARGE_BODIES:
            raise make_overload_error()
        self._pending_count += 1
        try:
            async with self._parse_lock:
                await asyncio.sleep(MAX_PARSE_DELAY_SECONDS * byte_count / MAX_BODY_BYTES)
        finally:
            self._pending_count -= 1


def make_validation_error(detail: str) -> HTTPException:
    return HTTPException(HTTPStatus.UNPROCESSABLE_CONTENT, detail)


async def _receive_body(request: Request, buffer: bytearray) -> None:
    try:
        async with asyncio.timeout(BODY_TIMEOUT_SECONDS):
            async for chunk in request.stream():
                buffer += chunk
                if len(buffer) > MAX_BODY_BYTES:
                    raise HTTPException(
                        HTTPStatus.CONTENT_TOO_LARGE,
                        f"the body exceeds {MAX_BODY_BYTES:,} bytes; split the request",
                    )
    except (TimeoutError, ClientDisconnect) as error:
        raise HTTPException(
            HTTPStatus.REQUEST_TIMEOUT,
            f"the body was not received within {BODY_TIMEOUT_SECONDS} seconds; retry the request",
        ) from error


def _decode_text(buffer: bytearray) -> str:
    try:
        return buffer.decode()
    except UnicodeDecodeError as error:
        detail = "the body is not UTF-8; convert it before sending"
        raise HTTPException(HTTPStatus.BAD_REQUEST, detail) from error


def _parse_json[Body: RequestBody](buffer: bytearray, schema: type[Body]) -> Body:
    try:
        fields = json.loads(buffer)
    except (ValueError, RecursionError) as error:
        raise HTTPException(
            HTTPStatus.BAD_REQUEST, "the body is not JSON in UTF-8; see /openapi.json"
        ) from error
    if not isinstance(fields, dict):
        raise make_validation_error("the body is not a JSON object; see /openapi.json")
    # Checked first because pydantic builds one error per unknown field, and there can be 100,000.
    for field_name in fields:
        if field_name not in schema.model_fields:
            raise make_validation_error(
                f"unknown field {field_name[:60]!r}; expected: {', '.join(schema.model_fields)}"
            )
    try:
        return schema.model_validate(fields)
    except ValidationError as error:
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"])) or "the body"
        detail = f"{location}: {first_error['msg']}; see /openapi.json"
        raise make_validation_error(detail) from error

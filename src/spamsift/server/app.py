"""The routes of the HTTP service: a FastAPI application that wraps a `Service`."""

import asyncio
import json
from collections.abc import Callable, Coroutine
from http import HTTPStatus
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, override

from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import HTMLResponse, PlainTextResponse, Response
from fastapi.routing import APIRoute
from prometheus_client import REGISTRY
from prometheus_client.exposition import choose_encoder

from spamsift.errors import SpamsiftError
from spamsift.glossary import ACTION_DESCRIPTIONS, KIND_DESCRIPTIONS
from spamsift.server import schemas
from spamsift.server.authentication import authenticate_request
from spamsift.server.metrics import LatencyMiddleware
from spamsift.server.request_body import BodyReader, build_openapi_arguments, make_validation_error
from spamsift.server.service import InboundMessage, Service

if TYPE_CHECKING:
    from spamsift.adaptation.label_file import LabelFile

CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; "
    "connect-src 'self'; img-src data:; form-action 'none'; frame-ancestors 'none'"
)


class RawRequestRoute(APIRoute):
    """Calls the endpoint with the `Request`, and skips FastAPI's dependency resolution.

    That resolution, with authentication as a dependency, triples the framework's time per request.
    Endpoints therefore call `authenticate_request` and `BodyReader.read_json` themselves.
    """

    @override
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        return self.endpoint


def create_app(
    service: Service,
    token: str | None = None,
    twilio_token: str | None = None,
    feedback_file: LabelFile | None = None,
) -> FastAPI:
    # FastAPI's documentation pages are disabled because they load scripts from a CDN.
    app = FastAPI(title="spamsift", version=version("spamsift"), docs_url=None, redoc_url=None)
    app.router.route_class = RawRequestRoute
    app.add_middleware(LatencyMiddleware)
    body_reader, page_html = BodyReader(), _render_page()

    # Each `name` determines the route's OpenAPI operation id, which generated clients depend on.
    @app.post(
        "/classify",
        name="classify",
        response_model=schemas.ClassifyResponse,
        **build_openapi_arguments(schemas.ClassifyRequest),
    )
    async def classify_texts(request: Request) -> Response:
        await authenticate_request(request, token)
        body = await body_reader.read_json(request, schemas.ClassifyRequest)
        senders = _require_one_per_text("senders", body.senders, len(body.texts))
        ids = _require_one_per_text("ids", body.ids, len(body.texts))
        decisions = await service.classify_messages(
            list(map(InboundMessage, body.texts, senders, ids, strict=True))
        )
        model_name = decisions[0].model_name if decisions else service.classifiers.primary.name
        predictions = [decision.to_prediction() for decision in decisions]
        return _make_json_response({"model": model_name, "predictions": predictions})

    @app.post(
        "/classify/text",
        name="classify_text",
        response_model=schemas.TextResponse,
        **build_openapi_arguments(None),
    )
    async def classify_plain_text(request: Request) -> Response:
        """The optional query parameters are `sender` and `id`."""
        await authenticate_request(request, token)
        text, query = await body_reader.read_text(request), request.query_params
        if len(query.get("id", "")) > schemas.MAX_ID_LENGTH:
            raise make_validation_error(f"id: expected at most {schemas.MAX_ID_LENGTH} characters")
        message = InboundMessage(text, query.get("sender"), query.get("id"))
        [decision] = await service.classify_messages([message])
        return _make_json_response({"model": decision.model_name, **decision.to_prediction()})

    @app.post(
        "/explain",
        name="explain",
        response_model=schemas.ExplainResponse,
        **build_openapi_arguments(schemas.ExplainRequest),
    )
    async def explain_text(request: Request) -> Response:
        await authenticate_request(request, token)
        body = await body_reader.read_json(request, schemas.ExplainRequest)
        return _make_json_response(
            await service.explain_message(InboundMessage(body.text, body.sender))
        )

    if feedback_file:
        _add_feedback_route(app, feedback_file, body_reader, token)
    if twilio_token:
        from spamsift.server.twilio_webhook import add_twilio_route  # not in a light install

        add_twilio_route(app, service, body_reader, twilio_token)

    @app.get("/health", name="health", response_model=schemas.HealthResponse)
    async def get_health(request: Request) -> Response:
        return _make_json_response({"status": "ok", "model": service.classifiers.primary.name})

    @app.get("/metrics", name="prometheus", response_class=PlainTextResponse)
    async def get_metrics(request: Request) -> Response:
        await authenticate_request(request, token)
        encode_metrics, media_type = choose_encoder(request.headers.get("accept", ""))
        return Response(encode_metrics(REGISTRY), media_type=media_type)

    @app.get("/", name="page", response_class=HTMLResponse)
    async def get_page(request: Request) -> Response:
        return HTMLResponse(page_html, headers={"Content-Security-Policy": CONTENT_SECURITY_POLICY})

    return app


def _add_feedback_route(
    app: FastAPI, feedback_file: LabelFile, body_reader: BodyReader, token: str | None
) -> None:
    write_lock = asyncio.Lock()  # so that only one thread polls the file lock

    @app.post(
        "/feedback",
        name="feedback",
        response_model=schemas.FeedbackResponse,
        **build_openapi_arguments(schemas.FeedbackRequest),
    )
    async def append_feedback(request: Request) -> Response:
        await authenticate_request(request, token)
        # Any website can make a browser send a POST request, but it cannot omit this header.
        if request.headers.get("sec-fetch-site", "same-origin") != "same-origin":
            raise HTTPException(HTTPStatus.FORBIDDEN, "cross-origin request; send it from a server")
        body = await body_reader.read_json(request, schemas.FeedbackRequest)
        try:
            async with write_lock:
                await asyncio.to_thread(feedback_file.append_label, body.text, body.label)
        except SpamsiftError as error:
            raise make_validation_error(str(error)) from error
        except OSError as error:
            detail = f"the label was not saved ({error.strerror}); retry the request"
            raise HTTPException(
                HTTPStatus.SERVICE_UNAVAILABLE, detail, {"Retry-After": "1"}
            ) from error
        return _make_json_response({"status": "saved"})


def _render_page() -> str:
    template = (Path(__file__).parent / "page.html").read_text(encoding="utf-8")
    glossary = {"kinds": KIND_DESCRIPTIONS, "actions": ACTION_DESCRIPTIONS}
    return template.replace("{{ glossary }}", json.dumps(glossary))


def _make_json_response(content: dict[str, Any]) -> Response:
    """Unlike `JSONResponse`, this escapes non-ASCII text, so a lone surrogate cannot fail."""
    return Response(json.dumps(content, separators=(",", ":")), media_type="application/json")


def _require_one_per_text[Item](
    field_name: str, items: list[Item | None] | None, text_count: int
) -> list[Item | None]:
    if items is None:
        return [None] * text_count
    if len(items) != text_count:
        raise make_validation_error(
            f"{field_name}: expected {text_count} items, found {len(items)}; "
            "send one per text, with null for an unknown value"
        )
    return items

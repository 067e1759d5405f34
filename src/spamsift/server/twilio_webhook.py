"""`POST /twilio`: filter Twilio's inbound messages, and redirect the rest to an application."""

from http import HTTPStatus
from urllib.parse import parse_qsl

from fastapi import FastAPI, HTTPException, Request, Response
from twilio.request_validator import RequestValidator
from twilio.twiml.messaging_response import MessagingResponse

from spamsift.labels import Action
from spamsift.server.request_body import BodyReader
from spamsift.server.service import InboundMessage, Service

MAX_FORM_FIELDS = 1000


def add_twilio_route(
    app: FastAPI, service: Service, body_reader: BodyReader, auth_token: str
) -> None:
    validator = RequestValidator(auth_token)

    @app.post("/twilio", name="twilio", response_class=Response)
    async def filter_twilio_message(request: Request) -> Response:
        fields = _parse_signed_form(request, await body_reader.read_text(request), validator)
        message = InboundMessage(
            fields.get("Body", ""), fields.get("From"), fields.get("MessageSid")
        )
        [decision] = await service.classify_messages([message])
        # The signature covers the query string, so only the account's owner can set these URLs.
        next_url, review_url = request.query_params.get("next"), request.query_params.get("review")
        redirect_urls = {Action.ALLOW: next_url, Action.REVIEW: review_url or next_url}
        twiml = MessagingResponse()
        if redirect_url := redirect_urls.get(Action(decision.verdict.action)):
            twiml.redirect(redirect_url)
        return Response(str(twiml), media_type="text/xml")


def _parse_signed_form(request: Request, body: str, validator: RequestValidator) -> dict[str, str]:
    try:
        fields = dict(parse_qsl(body, keep_blank_values=True, max_num_fields=MAX_FORM_FIELDS))
        # A forged header only changes the URL whose signature the client must know.
        url = request.url.replace(scheme=request.headers.get("x-forwarded-proto", "http"))
        if validator.validate(str(url), fields, request.headers.get("x-twilio-signature", "")):
            return fields
    except ValueError:  # too many fields, or a malformed Host header
        pass
    raise HTTPException(
        HTTPStatus.FORBIDDEN,
        "invalid X-Twilio-Signature; check TWILIO_AUTH_TOKEN, and that the proxy preserves the "
        "path and the Host header and sets X-Forwarded-Proto",
    )

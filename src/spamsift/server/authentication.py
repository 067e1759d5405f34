"""Bearer token authentication, enabled by `SPAMSIFT_TOKEN`."""

import hmac
import os
import re
from http import HTTPStatus

from fastapi import HTTPException, Request
from fastapi.security import HTTPBearer

from spamsift.errors import SpamsiftError

_parse_credentials = HTTPBearer(auto_error=False)


def read_token_from_environment(variable_name: str) -> str | None:
    token = os.environ.get(variable_name)
    # An empty value is probably a secret that failed to load: it must not disable authentication.
    if token is not None and not re.fullmatch(r"[!-~]+", token := token.strip()):
        raise SpamsiftError(
            f"{variable_name} is empty or not a valid header value; "
            "set it to printable ASCII without spaces, or unset it"
        )
    return token


async def authenticate_request(request: Request, expected_token: str | None) -> None:
    """Raise a 401 error unless `request` has `expected_token`. None disables the check."""
    if expected_token is None:
        return
    authorization = await _parse_credentials(request)
    if authorization is None or not hmac.compare_digest(
        authorization.credentials.encode(), expected_token.encode()
    ):
        raise HTTPException(
            HTTPStatus.UNAUTHORIZED,
            "missing or invalid token; send the header 'Authorization: Bearer TOKEN'",
            {"WWW-Authenticate": "Bearer"},
        )

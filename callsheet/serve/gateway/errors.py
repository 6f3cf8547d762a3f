"""Every error as one JSON shape, which OpenAI's clients can read too."""

import logging
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from callsheet.base.errors import CallsheetError, Overloaded, Unavailable
from callsheet.base.values import Frozen, shorten

_STATUSES = {
    "permission_denied": 403,
    "not_found": 404,
    "conflict": 409,
    "frozen": 409,
    "broken_journal": 409,
    "invalid_input": 422,
    "overloaded": 429,
}
_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    409: {"x-should-retry": "false"},  # OpenAI's clients would.
    429: {"Retry-After": "1"},
    500: {"Connection": "close"},  # Uvicorn closes it after any exception.
    503: {"Retry-After": "2"},
}
_log = logging.getLogger(__name__)


class ErrorDetail(Frozen):
    code: str
    message: str
    field: str | None = None


class ErrorBody(Frozen):
    error: ErrorDetail


DOCUMENTED: dict[int | str, dict[str, Any]] = {
    status: {"model": ErrorBody} for status in (400, 401, 408, 413, *_STATUSES.values(), 503)
}


def error_response(status: int, code: str, message: str, field: str | None = None) -> JSONResponse:
    body = {"error": {"code": code, "message": message, "field": field}}
    return JSONResponse(body, status, _HEADERS.get(status))


def response_for(error: CallsheetError) -> JSONResponse:
    if isinstance(error, Unavailable):  # Its message is for the operator: it can name hosts.
        _log.warning("%s", error)
        told = str(error) if error.is_public else "The service's store cannot be reached."
        return error_response(503, error.code, told)
    response = error_response(_STATUSES.get(error.code, 409), error.code, str(error), error.field)
    if isinstance(error, Overloaded) and error.retry_after > 1:
        response.headers["Retry-After"] = str(error.retry_after)
    return response


def install(app: FastAPI) -> None:
    @app.exception_handler(CallsheetError)
    async def own(_: Request, error: CallsheetError) -> JSONResponse:
        return response_for(error)

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> JSONResponse:
        first = error.errors()[0]
        field = shorten(".".join(map(str, first["loc"][1:] or first["loc"])), 100)
        return error_response(422, "invalid_input", f"'{field}': {first['msg']}.", field)

    @app.exception_handler(HTTPException)
    async def unrouted(_: Request, error: HTTPException) -> JSONResponse:
        code = "not_found" if error.status_code == 404 else "invalid_input"
        response = error_response(error.status_code, code, f"{error.detail}.")
        response.headers.update(error.headers or {})
        return response

    @app.exception_handler(Exception)
    async def unexpected(_: Request, __: Exception) -> JSONResponse:
        """Starlette raises it again afterwards, and so it is logged."""
        return error_response(500, "internal_error", "The service failed. Its log says why.")

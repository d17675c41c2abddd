"""Answers a request whose read was refused."""

import math

from django.http import HttpRequest, HttpResponse
from django.utils.deprecation import MiddlewareMixin

from ..errors import Unavailable


def refusal_response(refusal: Unavailable) -> HttpResponse:
    response = HttpResponse(status=429 if refusal.status == "denied" else 503)
    if refusal.retry_ms >= 0:
        response["Retry-After"] = max(1, math.ceil(refusal.retry_ms / 1000))
    return response


class UnavailableMiddleware(MiddlewareMixin):
    """Turns Unavailable into 503 with Retry-After, or 429 for a denied caller."""

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        return refusal_response(error) if isinstance(error, Unavailable) else None

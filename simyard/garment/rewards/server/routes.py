"""The reward server's routes.

They read their own bodies, to enforce limits during the upload and to accept any Content-Type.
"""

import asyncio
import hmac
import json
from collections.abc import Mapping
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from simyard.garment.rewards.items import MAX_ITEM_BYTES, ItemModel
from simyard.garment.rewards.server.models import (
    ErrorResponse,
    HealthResponse,
    JobResponse,
    JobStatusResponse,
    ResultResponse,
)
from simyard.garment.rewards.server.service import RequestError, RewardService

_BYTES_PER_READ_TIMEOUT = 1_000_000
_HEADERS_BY_STATUS = {
    401: {"WWW-Authenticate": "Bearer"},
    408: {"Connection": "close"},
    429: {"Retry-After": "2"},
    503: {"Retry-After": "2"},
}


def _create_response(value: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """Encode JSON as ASCII, so that any sample_id is returned as it was sent."""
    content = value if isinstance(value, bytes) else json.dumps(value)
    return Response(content, status, headers, media_type="application/json")


def _describe_body(schema: dict[str, Any]) -> dict[str, Any]:
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


def create_app(service: RewardService, health_fields: Mapping[str, Any], token: str | None) -> FastAPI:
    """Create the application. With `token`, every route but /health and the OpenAPI page requires it."""
    app = FastAPI(title="simyard garment rewards", redoc_url=None, lifespan=lambda _: service.run())
    item_schema, arriving_bytes = ItemModel.model_json_schema(), 0

    async def authorize(request: Request) -> None:
        if token:
            scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(credentials.encode("latin-1"), token.encode()):
                raise RequestError(401, "send the server's token, as `Authorization: Bearer <token>`")
        elif "origin" in request.headers:  # Any Content-Type is accepted, so any web page could otherwise post here.
            raise RequestError(403, "requests from web pages are refused")

    protected: dict[str, Any] = {
        "dependencies": [Depends(authorize), *([Depends(HTTPBearer(auto_error=False))] if token else [])],
        "responses": {"4XX": {"model": ErrorResponse}},
    }

    async def read_body(request: Request, max_bytes: int) -> bytes:
        nonlocal arriving_bytes
        chunks, size_bytes, timeout_s = [], 0, service.config.read_timeout_s
        too_large = RequestError(413, f"this request may hold {max_bytes:,} bytes")
        if int(request.headers.get("content-length", 0)) > max_bytes:
            raise too_large
        try:
            async with asyncio.timeout(timeout_s) as timeout:
                async for chunk in request.stream():
                    chunks.append(chunk)
                    size_bytes, arriving_bytes = size_bytes + len(chunk), arriving_bytes + len(chunk)
                    if size_bytes > max_bytes:
                        raise too_large
                    service.check_queued_bytes(arriving_bytes)
                    if size_bytes % _BYTES_PER_READ_TIMEOUT < len(chunk):  # Extend the deadline once per megabyte.
                        timeout.reschedule(asyncio.get_running_loop().time() + timeout_s)
            return await asyncio.to_thread(b"".join, chunks) if len(chunks) > 2 else b"".join(chunks)
        except TimeoutError:
            raise RequestError(408, f"the upload stalled for --read-timeout-s ({timeout_s:g} s)") from None
        except ClientDisconnect:
            raise RequestError(400, "the client disconnected") from None
        finally:
            arriving_bytes -= size_bytes

    @app.get("/health")
    async def get_health() -> HealthResponse:
        """Return the hardware, the length of the queue and the counts since the start."""
        return HealthResponse(**health_fields, **service.get_counts())

    @app.post("/simulate", response_model=ResultResponse, openapi_extra=_describe_body(item_schema), **protected)
    async def simulate(request: Request) -> Response:
        """Score one item. It is dropped from the queue if the client disconnects."""
        body = await read_body(request, min(service.max_body_bytes, MAX_ITEM_BYTES))
        scoring = asyncio.create_task(service.score_item(body, request.client))
        # The body has been read, so the only ASGI message that can follow is http.disconnect.
        disconnection = asyncio.ensure_future(request.receive())
        disconnection.add_done_callback(lambda _: scoring.cancel())
        try:
            return _create_response(await scoring)
        except asyncio.CancelledError:
            raise RequestError(503, "the server is stopping") from None
        finally:
            disconnection.cancel()

    batch_body = _describe_body({"type": "array", "items": item_schema})

    @app.post("/simulate_batch", response_model=JobResponse, openapi_extra=batch_body, **protected)
    async def simulate_batch(request: Request) -> Response:
        """Accept a batch, and return its job id at once. A malformed item gets an `error` result."""
        body = await read_body(request, service.max_body_bytes)
        return _create_response({"job_id": await service.accept_batch(body, request.client)})

    @app.get("/result/{job_id:path}", response_model=JobStatusResponse, **protected)
    async def get_result(job_id: str) -> Response:
        """Return the status of a batch, with its results once it is done."""
        return _create_response(await service.get_job_response(job_id))

    @app.exception_handler(RequestError)
    async def handle_request_error(_: Request, error: RequestError) -> Response:
        return _create_response({"error": str(error)}, error.status, _HEADERS_BY_STATUS.get(error.status))

    @app.exception_handler(HTTPException)
    async def handle_routing_error(_: Request, error: HTTPException) -> Response:
        return _create_response({"error": error.detail}, error.status_code, error.headers)

    @app.exception_handler(Exception)
    async def handle_internal_error(_: Request, error: Exception) -> Response:
        return _create_response({"error": f"the server failed with {type(error).__name__}; see its log"}, 500)

    return app

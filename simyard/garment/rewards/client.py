"""HTTP client of the reward server."""

import json
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self
from urllib.parse import urlsplit

import httpx

from simyard.errors import SimyardError
from simyard.garment.rewards.results import Result
from simyard.runtime.networking import LOOPBACK_HOSTS

TOKEN_VARIABLE = "SIMYARD_REWARD_TOKEN"
DEFAULT_URL = "http://127.0.0.1:59876"

_MAX_BATCH_ITEMS = 1024
_MIN_POLL_INTERVAL_S, _MAX_POLL_INTERVAL_S = 0.02, 0.5
_MIN_REQUEST_TIMEOUT_S = 1.0
_SINGLE_ATTEMPT_TIMEOUT_S = 5.0
_RETRIED_CLIENT_ERRORS = (httpx.codes.REQUEST_TIMEOUT, httpx.codes.TOO_MANY_REQUESTS)


def get_default_url() -> str:
    """Return the address that the verl and ms-swift adapters use: $SIMYARD_REWARD_URL, else `DEFAULT_URL`."""
    return os.environ.get("SIMYARD_REWARD_URL", "").strip() or DEFAULT_URL


class RewardServerError(SimyardError):
    """The server was unreachable, rejected a request, or could not score an item.

    Attributes:
        status: The HTTP status, if the server responded with an error.
    """

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class RewardClient:
    """Scores patterns on a reward server, retrying across restarts and while a full queue drains.

    Args:
        url: The server's address.
        token: The bearer token. Default: $SIMYARD_REWARD_TOKEN.
        patience_s: How long to retry a server that is unreachable, or whose full queue makes no progress [s].
    """

    def __init__(self, url: str = DEFAULT_URL, *, token: str | None = None, patience_s: float = 120.0) -> None:
        url_parts = urlsplit(url)
        if url_parts.scheme not in ("http", "https") or not url_parts.hostname or "@" in url:
            raise ValueError(f"url must have the form {DEFAULT_URL}, without credentials")
        token = (token or os.environ.get(TOKEN_VARIABLE, "")).strip()
        if not (token.isascii() and token.isprintable()):  # httpx would quote the token in its own error.
            raise ValueError("token must be printable ASCII")
        self.url, self._token, self._retry_timeout_s = url.rstrip("/"), token, patience_s
        self._http: httpx.Client | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_http": None}

    def close(self) -> None:
        """Close the connections. The next request reopens them."""
        if self._http:
            self._http.close()
            self._http = None

    def health(self) -> dict[str, Any]:
        """Return the server's `/health` response."""
        return self._send_request("GET", "/health")

    def score(self, spec_json: str, sample_id: str) -> Result:
        """Return the result of one pattern, given as specification text, against one sample."""
        return self.score_batch([(spec_json, sample_id)])[0]

    def score_batch(self, items: Iterable[tuple[str, str] | Mapping[str, str]]) -> list[Result]:
        """Return the results of any number of items, in order.

        Args:
            items: Pairs of `spec_json` and `sample_id`, or mappings with those keys.

        Raises:
            RewardServerError: If the server rejects a request, or `patience_s` elapses.
        """
        pairs = ((item["spec_json"], item["sample_id"]) if isinstance(item, Mapping) else item for item in items)
        batch = [{"spec_json": text, "sample_id": sample_id} for text, sample_id in pairs]
        chunks = (batch[start : start + _MAX_BATCH_ITEMS] for start in range(0, len(batch), _MAX_BATCH_ITEMS))
        job_ids = [job_id for chunk in chunks for job_id in self._submit_batch(chunk)]
        return [result for job_id in job_ids for result in self._wait_for_results(job_id)]

    def _submit_batch(self, batch: list[dict[str, str]]) -> Iterator[str]:
        """Yield job ids, halving a batch that is too large for the server."""
        try:
            yield self._send_request("POST", "/simulate_batch", json.dumps(batch).encode())["job_id"]
        except RewardServerError as error:
            if error.status != httpx.codes.REQUEST_ENTITY_TOO_LARGE or len(batch) == 1:
                raise
            yield from self._submit_batch(batch[: len(batch) // 2])
            yield from self._submit_batch(batch[len(batch) // 2 :])

    def _wait_for_results(self, job_id: str) -> list[Result]:
        start_time_s = time.monotonic()
        while (response := self._send_request("GET", f"/result/{job_id}"))["status"] != "done":
            time.sleep(min(max((time.monotonic() - start_time_s) / 50, _MIN_POLL_INTERVAL_S), _MAX_POLL_INTERVAL_S))
        return list(response["results"])

    def _send_request(self, method: str, path: str, body: bytes | None = None) -> dict[str, Any]:
        deadline_s, finished_count = time.monotonic() + self._retry_timeout_s, None
        while True:
            try:
                response = self._send_once(method, path, body, deadline_s)
            except httpx.TransportError as error:
                status, problem, delay_s = None, f"does not answer ({error})", 0.5
            else:
                if response.is_success:
                    return dict(response.json())
                status, problem = response.status_code, f"answered {response.status_code}: {response.text[:500]}"
                delay_s = float(header) if (header := response.headers.get("Retry-After", "")).isdecimal() else 1.0
            if status == httpx.codes.TOO_MANY_REQUESTS:
                previous_count, finished_count = finished_count, self._fetch_finished_count(deadline_s)
                if None not in (previous_count, finished_count) and finished_count != previous_count:
                    deadline_s = time.monotonic() + self._retry_timeout_s
            is_permanent = status is not None and status < 500 and status not in _RETRIED_CLIENT_ERRORS
            if is_permanent or time.monotonic() + delay_s > deadline_s:
                raise RewardServerError(f"the reward server at {self.url} {problem}", status)
            time.sleep(delay_s)

    def _send_once(self, method: str, path: str, body: bytes | None, deadline_s: float) -> httpx.Response:
        if self._http is None:
            headers = {"Authorization": f"Bearer {self._token}"} if self._token else {}
            is_local = urlsplit(self.url).hostname in LOOPBACK_HOSTS
            self._http = httpx.Client(headers=headers, trust_env=not is_local)
        remaining_s = max(deadline_s - time.monotonic(), _MIN_REQUEST_TIMEOUT_S)
        timeout_s = remaining_s if self._retry_timeout_s else _SINGLE_ATTEMPT_TIMEOUT_S
        return self._http.request(method, self.url + path, content=body, timeout=timeout_s)

    def _fetch_finished_count(self, deadline_s: float) -> int | None:
        """Return how many items the server has finished, or None if `/health` does not say."""
        try:
            return int(sum(self._send_once("GET", "/health", None, deadline_s).json()["tiers"].values()))
        except (httpx.TransportError, ValueError, KeyError):
            return None

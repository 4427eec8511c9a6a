"""The reward server apart from HTTP: its limits, batch jobs and counters."""

import asyncio
import json
import logging
import time
import uuid
from collections.abc import AsyncIterator, Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager
from itertools import islice
from typing import Any

from simyard.errors import InputError
from simyard.garment.config import ServeConfig
from simyard.garment.rewards.items import MISSING_SPEC, Item, parse_item
from simyard.garment.rewards.results import EvaluationResult, Result, ResultCounter
from simyard.garment.rewards.scoring.requests import EvaluationRequest
from simyard.garment.rewards.scoring.resolver import ResolvedItem, SampleResolver, list_requests
from simyard.garment.rewards.scoring.scorer import Evaluations, Scorer
from simyard.garment.rewards.server.job_store import BatchJob, JobStore
from simyard.garment.rewards.server.json_arrays import ItemTooLargeError, decode_array
from simyard.store import Store

log = logging.getLogger(__name__)

_MAX_QUEUED_BODIES = 8
_THREAD_COUNT = 32
_MAINTENANCE_INTERVAL_S = 30
_ITEMS_PER_YIELD = 64
_PENDING_RESPONSE = b'{"status": "pending"}'

_Submission = tuple[list[ResolvedItem], dict[EvaluationRequest, Future[EvaluationResult]], float]


class RequestError(Exception):
    """A request is refused, with an HTTP status."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class RewardService:
    """Admits, queues and scores the server's items and batches.

    Only the event loop modifies its state. Blocking calls run in threads, so that /health stays responsive.
    """

    def __init__(self, config: ServeConfig, resolver: SampleResolver, scorer: Scorer, job_store: JobStore) -> None:
        self.config, self._resolver, self._scorer, self._job_store = config, resolver, scorer, job_store
        self.max_body_bytes = int(config.max_body_mb * 1e6)
        self._executor = ThreadPoolExecutor(_THREAD_COUNT, "simyard-request")
        self._tasks: set[asyncio.Task[None]] = set()
        self._responses: dict[str, bytes] = {}
        """The response bodies, by job id, of the jobs that are pending or whose results could not be saved."""
        self._counter = ResultCounter()
        self._queued_items = self._queued_bytes = self._active_jobs = self._logged_count = 0

    @asynccontextmanager
    async def run(self) -> AsyncIterator[None]:
        """Resume the batches that were accepted before a restart, and run maintenance until the server stops."""
        for job, body in self._job_store.load_unfinished():
            try:
                items = list(map(parse_item, decode_array(body)))
            except (ValueError, RecursionError) as error:
                log.error("%s is corrupt, so its batch is lost: %s", job.file_name, error)
                continue
            log.info("resuming batch %s of %d items", job.id, len(items))
            self._adjust_queue_counts(len(items), len(body))
            self._start_batch(job, items, len(body), client=job.id)
        maintenance = asyncio.create_task(self._repeat_maintenance())
        yield
        for task in (maintenance, *self._tasks):
            task.cancel()
        await self._run_maintenance()

    async def score_item(self, body: bytes, client: Hashable) -> Result:
        """Return the result of one item. If this is cancelled, the item leaves the queue."""
        try:
            item = parse_item(await self._run_in_thread(json.loads, body))
        except (ValueError, RecursionError) as error:
            raise RequestError(400, f"the body is not JSON: {error}") from None
        if item.error and item.error != MISSING_SPEC:
            raise RequestError(400, item.error)
        self._admit_job(1, len(body))
        return (await self._score_items([item], len(body), client))[0]

    async def accept_batch(self, body: bytes, client: Hashable) -> str:
        """Save a batch, start scoring it, and return its job id."""
        max_count = min(self.config.max_batch, self.config.max_queue)
        try:
            items: list[Item] = await self._run_in_thread(
                list, islice(map(parse_item, decode_array(body)), max_count + 1)
            )
        except ItemTooLargeError as error:
            raise RequestError(413, str(error)) from None
        except (ValueError, RecursionError) as error:
            raise RequestError(400, f"the body is not a JSON array: {error}") from None
        if len(items) > max_count:
            raise RequestError(413, f"a batch may hold {max_count:,} items")
        self._admit_job(len(items), len(body))
        try:
            job = await self._run_in_thread(self._job_store.save_request, uuid.uuid4().hex, body)
        except InputError as error:
            self._adjust_queue_counts(-len(items), -len(body), job_count=-1)
            log.error("a batch was refused: %s", error)
            raise RequestError(503, str(error)) from None
        self._start_batch(job, items, len(body), client)
        return job.id

    async def get_job_response(self, job_id: str) -> bytes:
        response = self._responses.get(job_id) or await asyncio.to_thread(self._job_store.load_response, job_id)
        if response is None:
            raise RequestError(404, "unknown job_id")
        return response

    def check_queued_bytes(self, arriving_bytes: int) -> None:
        """Raise RequestError if the queued bodies and the `arriving_bytes` of current uploads exceed the limit."""
        if self._queued_bytes + arriving_bytes > (limit := _MAX_QUEUED_BODIES * self.max_body_bytes):
            raise RequestError(429, f"the queue is full: it holds {limit / 1e6:g} MB")

    def get_counts(self) -> dict[str, Any]:
        counts = {"active_jobs": self._active_jobs, "queued": self._queued_items, "drapes": self._scorer.drape_count}
        return counts | self._counter.get_counts()

    async def _run_in_thread[T](self, function: Callable[..., T], *arguments: object) -> T:
        return await asyncio.wrap_future(self._executor.submit(function, *arguments))

    def _admit_job(self, item_count: int, size_bytes: int) -> None:
        """Count a job as queued, or raise RequestError if `item_count` more items would exceed `max_queue`."""
        if self._queued_items + item_count > self.config.max_queue:
            raise RequestError(429, f"the queue is full: it holds {self.config.max_queue:,} items")
        self._adjust_queue_counts(item_count, size_bytes)

    def _adjust_queue_counts(self, item_count: int, size_bytes: int, job_count: int = 1) -> None:
        self._queued_items += item_count
        self._queued_bytes += size_bytes
        self._active_jobs += job_count

    def _start_batch(self, job: BatchJob, items: list[Item], size_bytes: int, client: Hashable) -> None:
        self._responses[job.id] = _PENDING_RESPONSE
        self._tasks.add(task := asyncio.create_task(self._run_batch(job, items, size_bytes, client)))
        task.add_done_callback(self._tasks.discard)

    async def _run_batch(self, job: BatchJob, items: list[Item], size_bytes: int, client: Hashable) -> None:
        results = await self._score_items(items, size_bytes, client)
        elapsed_s = round(time.time() - job.accepted_s, 2)
        response = json.dumps({"status": "done", "results": results, "elapsed_s": elapsed_s}).encode()
        try:
            await self._run_in_thread(self._job_store.save_response, job, response)
            del self._responses[job.id]
        except (InputError, OSError) as error:
            log.error("the results of batch %s are only in memory: %s", job.id, error)
            self._responses[job.id] = response
        log.info("batch %s, in %.1f s: %s", job.id, elapsed_s, ResultCounter(results))

    async def _score_items(self, items: list[Item], size_bytes: int, client: Hashable) -> list[Result]:
        """Score the items of an admitted job, and release its share of the queue."""
        submission = self._executor.submit(self._submit_items, items, client)
        results: list[Result] = []
        try:
            resolved_items, futures, lookup_s = await asyncio.wrap_future(submission)
            evaluations = Evaluations()
            for item in resolved_items:
                if item.request:
                    future = futures[item.request]
                    evaluations[item.request] = future.result() if future.done() else await asyncio.wrap_future(future)
                results.append(item.format_result(evaluations, self.config, lookup_s))
                self._record_result(results[-1])
                if len(results) % _ITEMS_PER_YIELD == 0:
                    await asyncio.sleep(0)
            return results
        finally:
            submission.add_done_callback(_cancel_submission)
            self._adjust_queue_counts(len(results) - len(items), -size_bytes, job_count=-1)

    def _submit_items(self, items: list[Item], client: Hashable) -> _Submission:
        """Resolve and queue `items`. Return them, each request's future, and the mean resolution time [s]."""
        started_s = time.perf_counter()
        resolved_items = self._resolver.resolve_items(items)
        lookup_s = (time.perf_counter() - started_s) / max(len(items), 1)
        requests = list_requests(resolved_items)
        return resolved_items, dict(zip(requests, self._scorer.submit(requests, client), strict=True)), lookup_s

    def _record_result(self, result: Result) -> None:
        self._queued_items -= 1
        self._counter.add(result)
        cause, reason = result["cause"], result["reason"]
        if (count := self._counter.causes[cause]).bit_count() == 1:  # Log only at powers of two, to limit the volume.
            log.warning("%s number %d, for %.100r: %.300r", cause, count, result["sample_id"], reason)

    async def _repeat_maintenance(self) -> None:
        while True:
            await asyncio.sleep(_MAINTENANCE_INTERVAL_S)
            await self._run_maintenance()

    async def _run_maintenance(self) -> None:
        """Log the counts, and keep the work directory and the store within their limits."""
        if (count := self._counter.tiers.total()) > self._logged_count:
            self._logged_count = count
            log.info("since the start: %s", self._counter)
        try:
            await asyncio.to_thread(self._job_store.remove_expired)
            if artifacts := self._scorer.pop_new_artifacts():
                store, max_bytes = Store(self.config.store), self.config.cache_gb * 1e9
                await asyncio.to_thread(self._job_store.evict_artifacts, store, artifacts, max_bytes)
        except Exception:
            log.exception("old results or drapes could not be removed")


def _cancel_submission(submission: Future[_Submission]) -> None:
    if not submission.cancelled() and not submission.exception():
        for future in submission.result()[1].values():
            future.cancel()

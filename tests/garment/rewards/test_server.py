"""The real server, over HTTP, and its client."""

import asyncio
import json
import os
import pickle
import runpy
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from simyard.garment.rewards.adapters import verl_reward
from simyard.garment.rewards.client import RewardClient, RewardServerError
from simyard.garment.rewards.grpo import GarmentReward, extract_pattern
from simyard.garment.rewards.server.job_store import JobStore
from simyard.garment.rewards.server.models import JobStatusResponse, ResultResponse
from simyard.store import Recipe, Store
from simyard.store.digests import hash_json
from tests.garment.rewards.support import TOP, copy_example, get_data_flags, make_item, make_top, run_server
from tests.garment.support import make_tube
from tests.support import is_running, list_descendant_pids, list_stored_files, wait_until

TOKEN = "a-token-for-tests"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    example = copy_example(tmp_path_factory.mktemp("server") / "example")
    (example / "gcd/garments_1/default_body/dress/dress_body_measurements.yaml").write_text("body: {body_sample: tall}")
    limits = ["--max-batch", 20, "--max-queue", 30, "--max-body-mb", 0.5, "--sim-timeout", 3]
    with run_server(example, *limits, env=os.environ | {"SIMYARD_REWARD_TOKEN": TOKEN}) as running:
        yield running
    assert running.process.returncode == 0
    assert TOKEN not in running.log.read_text()
    assert "Traceback" not in running.log.read_text()


@pytest.fixture
def http(server):
    with httpx.Client(base_url=server.url, headers={"Authorization": f"Bearer {TOKEN}"}, timeout=60) as client:
        yield client


@pytest.fixture
def client(server):
    with RewardClient(server.url, token=TOKEN) as opened:
        yield opened


def wait_for_job(http, job_id):
    return wait_until(
        lambda: (job_response := http.get(f"/result/{job_id}").json())["status"] == "done" and job_response
    )


@contextmanager
def pause_worker(server):
    """Stop the idle worker, so that requests wait in the queue."""
    (worker,) = wait_until(lambda: list_descendant_pids(server.process.pid))
    os.kill(worker, signal.SIGSTOP)
    try:
        yield
    finally:
        if is_running(worker):
            os.kill(worker, signal.SIGCONT)


def test_protocol_of_the_original_server(http, server):
    health = http.get("/health").json()
    assert (health["status"], health["gpus"], health["active_jobs"]) == ("ok", [], 0)
    single = http.post("/simulate", content=json.dumps(make_item(TOP)), headers={"Content-Type": "text/plain"}).json()
    assert single.keys() >= {"sample_id", "sim_ok", "chamfer", "reward", "tier", "work_dir", "timing_s"}
    assert (single["tier"], single["reward"]) == ("sim_ok", pytest.approx(1, abs=0.05))
    missing = http.post("/simulate", json={}).json()
    assert missing.items() >= {"error": "missing spec_json", "sim_ok": False, "reward": 0.0}.items()

    batch = [
        make_item(make_top(1)),
        make_item("{", "\ud800\n"),
        None,
        make_item(TOP, "../../top"),
        make_item(make_top(1)),
        {"spec_json": TOP},
    ]
    job_id = http.post("/simulate_batch", content=json.dumps(batch)).json()["job_id"]
    job_response = wait_for_job(http, job_id)
    assert [result["sample_id"] for result in job_response["results"]] == [
        "top",
        "\ud800\n",
        "",
        "../../top",
        "top",
        "",
    ]
    causes = [result["cause"] for result in job_response["results"]]
    assert causes == [None, "not_json", "bad_item", "unknown_sample", None, "unknown_sample"]
    assert http.get(f"/result/{job_id}").json() == job_response
    ResultResponse.model_validate(single), JobStatusResponse.model_validate(job_response)
    assert wait_for_job(http, http.post("/simulate_batch", json=[]).json()["job_id"])["results"] == []
    for unknown in ("0" * 32, "%2E%2E%2Fstore"):
        response = http.get(f"/result/{unknown}")
        assert (response.status_code, response.json()) == (404, {"error": "unknown job_id"})

    after = http.get("/health").json()
    assert after["drapes"] - health["drapes"] == 2
    assert after["causes"]["unknown_sample"] - health["causes"].get("unknown_sample", 0) == 2
    wait_until(lambda: "2 unknown_sample" in server.log.read_text())


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("/simulate", b"{", 400),
        ("/simulate", b"\xff", 400),
        ("/simulate", b"[]", 400),
        ("/simulate", b'{"spec_json": {}}', 400),
        ("/simulate", b'{"spec_json": "x", "sample_id": 3}', 400),
        pytest.param("/simulate_batch", b"[" * 100_000, 400, id="deep"),
        ("/simulate_batch", b"{}", 400),
        ("/simulate_batch", json.dumps([0] * 21), 413),
        pytest.param("/simulate", b" " * 500_001, 413, id="large"),
        ("/simulate", [b" " * 300_000] * 2, 413),
        ("/health", b"", 405),
        ("/other", b"", 404),
    ],
)
def test_malformed_request_gets_a_json_error(http, path, body, status):
    response = http.post(path, content=body)
    assert (response.status_code, list(response.json())) == (status, ["error"])


def test_the_token_is_needed(server, cli, example):
    for headers in ({}, {"Authorization": "Bearer other"}):
        assert httpx.post(f"{server.url}/simulate", json=make_item(TOP), headers=headers).status_code == 401
        assert httpx.get(f"{server.url}/result/{'0' * 32}", headers=headers).status_code == 401
    with pytest.raises(RewardServerError, match="401"):
        RewardClient(server.url).score(TOP, "top")
    assert "--no-auth" in cli.get_input_error("garment", "serve", *get_data_flags(example), "--host", "0.0.0.0")


def test_bad_flags_are_refused(cli, example, server):
    serve = ("garment", "serve", *get_data_flags(example))
    assert "twice" in cli.get_input_error(*serve, "--gpus", "1,1")
    directories = ("--gcd-root", example / "gcd", "--bodies", example / "gcd")
    assert "body meshes" in cli.get_input_error("garment", "serve", "--port", 0, *directories)
    assert "cannot listen" in cli.get_input_error(*serve, "--port", server.url.rpartition(":")[2])
    assert "--bodies" in cli.get_input_error("garment", "serve", "--gcd-root", "gcd")


def test_full_queue_sets_retry_after_and_equal_items_are_draped_once(http, server, client):
    drapes = client.health()["drapes"]
    with ThreadPoolExecutor() as threads, pause_worker(server):
        job_ids = [http.post("/simulate_batch", json=[make_item(make_top(2))] * 15).json()["job_id"] for _ in range(2)]
        assert http.get(f"/result/{job_ids[0]}").json() == {"status": "pending"}
        assert client.health().items() >= {"active_jobs": 2, "queued": 30}.items()
        refused = http.post("/simulate", json=make_item(TOP))
        assert (refused.status_code, refused.headers["Retry-After"]) == (429, "2")
        retrying = threads.submit(client.score_batch, [(make_top(2), "top")] * 25)
        time.sleep(0.2)
        os.kill(list_descendant_pids(server.process.pid)[0], signal.SIGCONT)
    results = [result for job_id in job_ids for result in wait_for_job(http, job_id)["results"]] + retrying.result()
    assert (len(results), len({result["reward"] for result in results})) == (55, 1)
    assert client.health()["drapes"] == drapes + 1


def test_sixteen_clients_each_get_their_own_results(client):
    def score_and_check(number):
        items = [(text, f"{number}-{index}") for index, text in enumerate([TOP, f"broken {number}"][: 1 + number % 2])]
        found = [(result["sample_id"], result["reward"]) for result in client.score_batch(items)]
        assert found == [(name, 0.3 if text == TOP else 0.2) for text, name in items]
        return len(items)

    before = sum(client.health()["tiers"].values())
    with ThreadPoolExecutor(16) as threads:
        sent = sum(threads.map(score_and_check, range(64)))
    assert sum(client.health()["tiers"].values()) == before + sent


def test_verl_calls_are_batched_and_fail_one_by_one(client, server, monkeypatch):
    monkeypatch.setenv("SIMYARD_REWARD_TOKEN", TOKEN)
    expected, job_count = client.score(TOP, "top")["reward"], len(server.log.read_text().split("batch "))

    async def call_concurrently():
        calls = [(f"<think>A top.</think>{TOP}", "top")] * 30 + [("{", "top"), (TOP, "absent")]
        scores = (
            verl_reward.compute_score_async("source", *call, {}, server=server.url, tokenizer=None) for call in calls
        )
        return await asyncio.gather(*scores, return_exceptions=True)

    *passed, invalid, unknown = asyncio.run(call_concurrently())
    assert [score["score"] for score in passed] == [expected] * 30
    assert (invalid["score"], invalid["not_json"], invalid.keys()) == (0, 1, passed[0].keys())
    assert isinstance(unknown, RewardServerError)
    assert len(server.log.read_text().split("batch ")) - job_count < 10
    monkeypatch.setenv("SIMYARD_REWARD_URL", server.url)
    assert verl_reward.compute_score(data_source="", solution_str=TOP, ground_truth="top", extra_info={}) == passed[0]


def test_swift_plugin_registers_the_reward(client, server, monkeypatch):
    """The stand-in has the interface of `swift.rewards` in ms-swift 4.6."""
    registry = SimpleNamespace(orms={}, ORM=type("ORM", (), {"__init__": lambda self, args=None: None}))
    monkeypatch.setitem(sys.modules, "swift.rewards", registry)
    monkeypatch.setenv("SIMYARD_REWARD_TOKEN", TOKEN)
    monkeypatch.setenv("SIMYARD_REWARD_URL", server.url)
    runpy.run_module("simyard.garment.rewards.adapters.swift_plugin")
    completions = [TOP, "{"]
    messages = [[{"role": "user", "content": "A top"}, {"role": "assistant", "content": text}] for text in completions]
    rewards = registry.orms["garment"](args=None)(
        completions, messages=messages, sample_id=["top"] * 2, trainer_state=None
    )
    assert rewards == [client.score(TOP, "top")["reward"], 0]


def test_the_reward_function_supplies_the_low_tiers(client):
    reward, logged = pickle.loads(pickle.dumps(GarmentReward(client, not_json=-1, invalid_pattern=0.05))), {}
    texts = [f"Here:\n```json\n{TOP}\n```", "a top", "", "[1]", TOP.replace('"edge": 2', '"edge": 20')]
    chats = [[{"role": "assistant", "content": text}] for text in texts]
    for completions in (texts, chats):
        rewards = reward(
            prompts=["p"] * 5, completions=completions, sample_id=["top"] * 5, log_metric=logged.setdefault
        )
        assert rewards == [client.score(TOP, "top")["reward"], -1, -1, 0.05, 0.05]
    assert (logged["garment/not_json"], logged["garment/invalid_pattern"]) == (0.4, 0.4)
    with pytest.raises(RewardServerError, match=r"tall\.obj"):
        reward(prompts=["p"], completions=[TOP], sample_id=["dress"])
    with pytest.raises(ValueError, match="below"):
        GarmentReward(client, invalid_pattern=0.2)


def test_timeout_is_neither_cached_nor_used_as_a_reward(client, server, monkeypatch):
    (worker,) = list_descendant_pids(server.process.pid)

    def read_cpu_ticks():
        return int(Path(f"/proc/{worker}/stat").read_text().rpartition(") ")[2].split()[11])

    with ThreadPoolExecutor() as threads:
        idle_ticks, items = read_cpu_ticks(), [(make_top(number), "top") for number in (3, 4, 5)]
        pending = threads.submit(client.score_batch, items)
        wait_until(lambda: read_cpu_ticks() > idle_ticks + 2)
        os.kill(worker, signal.SIGSTOP)
    results = pending.result()
    assert sorted(result["tier"] for result in results) == ["error", "sim_ok", "sim_ok"]
    (failed,) = [index for index, result in enumerate(results) if result["cause"] == "timeout"]
    assert (results[failed]["reward"], is_running(worker)) == (0.2, False)
    assert client.score(*items[failed])["tier"] == "sim_ok"

    monkeypatch.setattr(client, "score_batch", lambda _: list(results))
    call = {"completions": [TOP] * 3, "sample_id": ["top"] * 3}
    others = [result["reward"] for result in results if result["sim_ok"]]
    assert GarmentReward(client)(["p"] * 3, **call)[failed] == pytest.approx(sum(others) / 2)
    assert GarmentReward(client)(["p", "q", "r"], **call)[failed] is None
    assert GarmentReward(client, on_failure="none")(["p"] * 3, **call)[failed] is None
    with pytest.raises(RewardServerError, match="sim-timeout"):
        GarmentReward(client, on_failure="raise")(["p"] * 3, **call)


@pytest.mark.parametrize("language", ["", "json", "JSON", "python"])
def test_a_pattern_is_the_last_code_block_in_any_language(language):
    assert json.loads(extract_pattern(f"Not\n```\n[1]\n```\nbut\n```{language}\n[2]\n```\nDone.")) == [2]


def test_an_absent_server_raises():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        reward = GarmentReward(RewardClient(f"http://127.0.0.1:{bound.getsockname()[1]}", patience_s=0))
        with pytest.raises(RewardServerError, match="does not answer"):
            reward(prompts=["p"], completions=[TOP], sample_id=["top"])


def test_client_imports_no_large_library():
    code = "import sys, simyard.garment.rewards.grpo; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout.split()
    assert not {"warp", "prefect", "numpy", "fastapi", "pydantic"} & set(loaded)


def test_batches_and_results_survive_a_kill(example):
    with run_server(example) as first, httpx.Client(base_url=first.url) as http:
        assert http.post("/simulate", json=make_item(TOP), headers={"Origin": "http://page.test"}).status_code == 403
        done = http.post("/simulate_batch", json=[make_item(TOP)]).json()["job_id"]
        job_response, workers = wait_for_job(http, done), list_descendant_pids(first.process.pid)
        job_id = http.post(
            "/simulate_batch", json=[make_item(TOP), *[make_item(make_top(n)) for n in (1, 2)] * 512][:1024]
        ).json()["job_id"]
        first.process.kill()
    wait_until(lambda: not any(map(is_running, workers)))
    with run_server(example, "--cache-gb", 0) as second, httpx.Client(base_url=second.url) as http:
        assert http.get(f"/result/{done}").json() == job_response
        assert [result["tier"] for result in wait_for_job(http, job_id)["results"]] == ["sim_ok"] * 1024
        assert 1 <= (drapes := http.get("/health").json()["drapes"]) <= 2
    assert sum(url.endswith("drape.npz") for url in list_stored_files(str(example / "store"))) == 3 - drapes


def test_results_expire(tmp_path):
    job_store, job_id = JobStore(tmp_path, 1, "settings", ttl_s=100), "a" * 32
    job_store.save_response(job_store.save_request(job_id, b"[]"), b"job_response")
    job_store.remove_expired()
    assert (job_store.load_response(job_id), list(job_store.load_unfinished())) == (b"job_response", [])
    os.utime(path := tmp_path / f"results/{job_id}.json", (0, time.time() - 101))
    assert job_store.load_response(job_id) is None
    job_store.remove_expired()
    assert not path.exists()


def test_batches_of_another_server_are_not_resumed(tmp_path):
    JobStore(tmp_path, 1, "surface", 100).save_request("a" * 32, b"[]")
    starts = [(1, "vertex"), (2, "surface"), (2, "vertex")]
    assert [len(list(JobStore(tmp_path, *start, 100).load_unfinished())) for start in starts] == [1, 1, 0]


def test_only_the_oldest_artifacts_of_the_server_are_evicted(tmp_path):
    store, job_store = Store("store"), JobStore(tmp_path, 1, "settings", 100)
    recipes = [Recipe.of("drape", {"number": number}, source="") for number in range(4)]
    artifacts = [
        store.create(recipe, lambda work: (work.folder / "a").write_bytes(bytes(100_000))) for recipe in recipes
    ]
    for artifact in artifacts[1:]:
        job_store.evict_artifacts(store, [artifact], 250_000)
    assert [bool(store.find(recipe)) for recipe in recipes] == [True, False, True, True]


@pytest.mark.parametrize("text", [TOP, make_tube(200, 90, 100)], ids=["passing", "failing"])
def test_reward_function_raises_for_an_unknown_id(client, text):
    assert client.score(text, "absent")["reward"] == (0.3 if text == TOP else 0.2)
    with pytest.raises(RewardServerError, match="no sample has the id 'absent'"):
        GarmentReward(client)(["p"], [text], sample_id=["absent"])


@pytest.fixture(scope="module")
def open_server(tmp_path_factory):
    """A server with no token, whose data set the tests may modify."""
    example = copy_example(tmp_path_factory.mktemp("open_server") / "example")
    with run_server(example, "--max-body-mb", 12, "--read-timeout-s", 2) as running:
        yield running


def test_replaced_ground_truth_does_not_poison_the_cache(open_server):
    directory = open_server.log.parent / "gcd/garments_0/default_body"
    path = directory / "top/top_sim.ply"
    original = shutil.copy2(path, "original.ply")
    with RewardClient(open_server.url) as client:
        shutil.copy2(directory / "trousers/trousers_sim.ply", path)
        assert client.score(TOP, "top")["reward"] == 0.3
        path.write_bytes(b"damaged")
        assert client.score(TOP, "top")["cause"] == "unreadable_truth"
        with pytest.raises(RewardServerError, match=r"top_sim\.ply"):
            GarmentReward(client)(["p"], [TOP], sample_id=["top"])
        shutil.copy2(original, path)
        assert client.score(TOP, "top")["reward"] > 0.95


def test_stalled_uploads_time_out_and_release_the_queue(open_server):
    address = ("127.0.0.1", httpx.URL(open_server.url).port)
    with ExitStack() as stack:
        connections = [stack.enter_context(socket.create_connection(address, timeout=60)) for _ in range(8)]
        for connection in connections:
            connection.sendall(b"POST /simulate_batch HTTP/1.1\r\nHost: test\r\nContent-Length: 12000000\r\n\r\n")
            connection.sendall(b" " * 11_999_999)
        assert [connection.recv(12) for connection in connections] == [b"HTTP/1.1 408"] * 8
        assert httpx.post(f"{open_server.url}/simulate_batch", json=[make_item("{")]).status_code == 200


@pytest.mark.parametrize("ignored", [[[]] * 1_500_000, "x" * 6_000_000], ids=["arrays", "string"])
def test_oversized_item_is_rejected(open_server, ignored):
    oversized = json.dumps(make_item(TOP) | {"ignored": ignored})
    for path, body in (("/simulate", oversized), ("/simulate_batch", f"[{json.dumps(make_item(TOP))}, {oversized}]")):
        response = httpx.post(open_server.url + path, content=body, timeout=60)
        assert response.status_code == 413
        assert "5,000,000" in response.json()["error"]


def test_large_batch_is_limited_per_item(open_server):
    body = json.dumps([make_item("{") | {"ignored": "x" * 3_000_000}] * 3)
    assert httpx.post(f"{open_server.url}/simulate_batch", content=body, timeout=60).status_code == 200
    assert httpx.post(f"{open_server.url}/simulate_batch", content="[{]" + body, timeout=60).status_code == 400


@pytest.mark.parametrize("is_progressing", [False, True])
def test_client_waits_on_a_full_queue_only_while_it_drains(monkeypatch, is_progressing):
    clock = SimpleNamespace(now=0.0)
    clock.monotonic, clock.sleep = lambda: clock.now, lambda seconds: setattr(clock, "now", clock.now + seconds)

    def handle_request(_, request):
        if request.url.path == "/health":
            return httpx.Response(200, json={"tiers": {"sim_ok": int(clock.now) * is_progressing}})
        if clock.now < 100:
            return httpx.Response(429, headers={"Retry-After": "2"})
        return httpx.Response(200, json={"job_id": "job", "status": "done", "results": [{"reward": 1}]})

    monkeypatch.setattr("simyard.garment.rewards.client.time", clock)
    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", handle_request)
    client = RewardClient(patience_s=10)
    if is_progressing:
        assert client.score(TOP, "top") == {"reward": 1}
    else:
        with pytest.raises(RewardServerError, match="429"):
            client.score(TOP, "top")
        assert clock.now <= 10


def test_cached_and_unparsable_items_bypass_the_queue_and_abandoned_ones_are_dropped(server, http, client):
    client.score(TOP, "top")
    drape_count = client.health()["drapes"]
    with pause_worker(server):
        job_id = http.post("/simulate_batch", json=[make_item(make_top(n)) for n in (10, 11)]).json()["job_id"]
        texts = [TOP, "{", TOP.replace('"edge": 2', '"edge": 20')]
        causes = [http.post("/simulate", json=make_item(text)).json()["cause"] for text in texts]
        assert causes == [None, "not_json", "invalid_pattern"]
        assert client.score(TOP, "top")["sim_ok"]
        with pytest.raises(httpx.ReadTimeout):
            http.post("/simulate", json=make_item(make_top(12)), timeout=0.5)
        wait_until(lambda: client.health()["active_jobs"] == 1)
        assert client.health().items() >= {"queued": 2, "drapes": drape_count}.items()
    wait_for_job(http, job_id)
    client.score(make_top(13), "top")
    assert client.health()["drapes"] == drape_count + 3


def test_large_batch_does_not_delay_another_client(http, client):
    job_id = http.post("/simulate_batch", json=[make_item(make_top(n)) for n in range(20, 26)]).json()["job_id"]
    assert client.score(make_top(26), "top")["sim_ok"]
    assert http.get(f"/result/{job_id}").json() == {"status": "pending"}
    wait_for_job(http, job_id)


def test_openapi_page_describes_each_route(server):
    paths = httpx.get(f"{server.url}/openapi.json").json()["paths"]
    assert list(paths) == ["/health", "/simulate", "/simulate_batch", "/result/{job_id}"]
    operation = paths["/simulate"]["post"]
    assert list(operation["requestBody"]["content"]["application/json"]["schema"]["properties"]) == list(make_item(TOP))
    assert "ResultResponse" in json.dumps(operation["responses"]["200"])


def test_work_directory_of_format_1_opens(tmp_path):
    for name in (f"accepted/{'a' * 32}.{'0' * 12}.{hash_json('settings')[:12]}.json", f"results/{'b' * 32}.json"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text("[]")
    job_store = JobStore(tmp_path, 1, "settings", 100)
    assert [(job.id, body) for job, body in job_store.load_unfinished()] == [("a" * 32, b"[]")]
    assert job_store.load_response("b" * 32) == b"[]"

"""`onepass serve` as clients and operators meet it: routes, errors, keys, addresses, starting and stopping."""

import contextlib
import json
import re
import select
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import typesafe_sdk
from harness import BINARY, HAS_ASAN, resident_bytes, run, serve
from hub_user import hub_environment
from raw_http import BODY, REQUEST, Client, assert_error, head, post
from references.samples import without_nouls

KEY = "k3y-for.tests"
LONG_ROWS = ["--max-len", 8192, "--device", "cpu"]
# About a minute of work for a small checkpoint.
HEAVY = json.dumps(
    {"state": "a " * 4000, "questions": {f"q{i}": {"type": "noul", "instructions": f"{i}?"} for i in range(200)}}
).encode()


@pytest.fixture(scope="module")
def server(checkpoint):
    with serve(checkpoint("laya"), checkpoint("modernbert-base")) as server:
        yield server


@pytest.fixture(scope="module")
def keyed(checkpoint):
    with serve(checkpoint("laya"), checkpoint("modernbert-base"), env={"ONEPASS_API_KEY": KEY}) as server:
        yield server


def exchange(server, data):
    with Client(server.port) as client:
        return client.exchange(data)


def test_an_answer_and_its_timing(server):
    response = exchange(server, post(BODY, Content_Type="text/plain", Authorization="Bearer ignored"))
    body = json.loads(response.body)
    assert list(body) == ["model", "answers", "usage"] and 0 < body["answers"]["leak"]["noul"] < 1
    timing = dict(re.findall(r"(\w+);dur=(\d+\.\d{3})(?:, |$)", response.headers["server-timing"]))
    assert list(timing) == ["inference", "parse", "prepare", "queue", "device", "print"]
    total, *stages, _ = map(float, timing.values())
    assert sum(stages) == pytest.approx(total, abs=0.005)


def test_models_and_probes(server):
    models = server.get("/v1/models")["models"]
    assert [model["name"] for model in models] == ["laya", "modernbert-base", "jev-latest"]
    assert all(model["description"] and re.fullmatch(r"\d{4}-\d\d-\d\d", model["release_date"]) for model in models)
    for path in ("/health", "/ready"):
        assert server.get(path) == {"status": "ok", "model": "laya"}
    for asked, answering in [("modernbert-base",) * 2, ("jev-latest", "laya"), ("typesafe/jev-1.13.0", "laya")]:
        assert server.ask({**without_nouls([REQUEST])[0], "model": asked})["model"] == answering


def test_served_names_and_ollamas_tag(checkpoint, tmp_path):
    (tmp_path / "lr=0.1").symlink_to(checkpoint("laya"))
    laya, bert = checkpoint("laya"), checkpoint("roberta-mnli")
    names = ["triage", "jev-mine", "team/a b:latest", "lr=0.1"]
    with serve(
        f"triage={laya}", f"jev-mine={bert}", f"team/a b:latest={tmp_path}/lr=0.1", tmp_path / "lr=0.1"
    ) as server:
        models = server.get("/v1/models")["models"]
        assert [model["name"] for model in models] == [*names, "jev-latest"]
        assert [model["fingerprint"] == models[0]["fingerprint"] for model in models] == [True, False, True, True, True]
        for name, model in zip(names, models, strict=False):
            for asked in {name, name.removesuffix(":latest") + ":latest"}:
                _, headers, body = server.send("POST", "/v1/systemone", json.dumps({**REQUEST, "model": asked}))
                assert (json.loads(body)["model"], headers["x-onepass-fingerprint"]) == (name, model["fingerprint"])
                assert model["revision"] is None and "x-onepass-revision" not in headers
        assert server.ask({**REQUEST, "model": "jev-latest:latest"})["model"] == "triage"
        for unknown in ("roberta-mnli", "triage:v2", "triage:latest:latest", ":latest", "jev-27b-vl:latest"):
            assert server.post({**REQUEST, "model": unknown})[0] == 400


@pytest.mark.parametrize(
    ("names", "cause"), [(["a", "a"], "NAME=MODEL"), ([""], "NAME is"), (["a\nb"], "NAME is"), (["n" * 256], "NAME is")]
)
def test_bad_served_names(checkpoint, names, cause):
    result = run("serve", *(f"{name}={checkpoint('laya')}" for name in names), "--port", 0)
    assert result.returncode == 2 and cause in result.stderr


def test_max_len_applies_to_each_model_up_to_its_own_limit(checkpoint):
    with serve(checkpoint("laya"), checkpoint("decider-2b"), "--max-len", 10000) as server:
        for model, max_len in [("laya", 8192), ("decider-2b", 10000)]:
            status, body = server.post({**REQUEST, "model": model, "state": "a " * 11000})
            assert status == 400 and f"max_len is {max_len}" in body.decode()


@pytest.mark.parametrize("key", [[], ["--api-key", KEY]])
def test_only_named_origins_get_cors_headers(checkpoint, server, key):
    named = ["--cors-origin", "HTTPS://App.Example:443/", "--cors-origin", "http://localhost:3000"]
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization,x-a"}
    authorized = {"Authorization": f"Bearer {KEY}", "Sec-Fetch-Site": "cross-site"}
    with serve(checkpoint("laya"), *named, *key) as opened:
        for origin in ("https://app.example", "http://localhost:3000"):
            status, headers, _ = opened.send("OPTIONS", "/v1/systemone", headers={"Origin": origin, **asking})
            assert (status, headers["access-control-allow-headers"]) == (200, "authorization,x-a")
            for body, sent, expected in [
                (BODY, authorized, 200),
                (b"{", authorized, 422),
                (BODY, {}, 401 if key else 200),
            ]:
                status, headers, _ = opened.send("POST", "/v1/systemone", body, {"Origin": origin, **sent})
                assert (status, headers["access-control-allow-origin"], headers["vary"]) == (expected, origin, "Origin")
        others = ["http://app.example", "https://app.example.other.example", "http://localhost:30000", "null"]
        for asked, origin in [(server, "https://app.example"), *((opened, origin) for origin in others)]:
            for method, sent in [("OPTIONS", asking), ("POST", authorized)]:
                status, headers, _ = asked.send(method, "/v1/systemone", BODY, {"Origin": origin, **sent})
                assert status == (200 if key and asked is opened and method == "POST" else 403)
                assert not [name for name in headers if name.lower().startswith("access-control")]


@pytest.mark.parametrize(
    ("sent", "status", "error_type", "allow"),
    [
        (head("GET", "/nowhere"), 404, "not_found", None),
        (head("GET", "/v1/systemone"), 405, "method_not_allowed", "POST"),
        (head("DELETE", "/v1/models"), 405, "method_not_allowed", "GET, HEAD"),
        (post(json.dumps({**REQUEST, "model": "other\r\nX: y"}).encode()), 400, "api_usage_error", None),
        (post(json.dumps({**REQUEST, "state": "word " * 20000}).encode()), 400, "max_tokens_exceeded", None),
    ],
    ids=range(5),
)
def test_typed_errors(server, sent, status, error_type, allow):
    response = exchange(server, sent)
    assert_error(response, status, error_type)
    assert response.headers.get("allow") == allow


@pytest.mark.parametrize(
    ("sent", "location", "kind"),
    [
        (head(), [], "json_invalid"),
        (post(b"[" * 100000), [], "json_invalid"),
        (post(b'{"state":"s"}'), ["questions"], "missing"),
        (post(json.dumps({**REQUEST, "images": ["AAAA"]}).encode()), ["images", 0], "value_error"),
        (post(b"--b--", Content_Type="Multipart/Form-Data; boundary=b"), [], "value_error"),
    ],
    ids=range(5),
)
def test_validation_errors(server, sent, location, kind):
    response = exchange(server, sent)
    [fault] = json.loads(response.body)["detail"]
    assert (response.status, fault["loc"], fault["type"]) == (422, ["body", *location], kind)


def test_a_cut_state_is_reported(checkpoint):
    with serve(checkpoint("laya"), "--truncate") as server:
        assert "x_truncated" not in server.ask(REQUEST)
        assert server.ask({**REQUEST, "state": "word " * 2000})["x_truncated"]["leak"]["state_tokens_dropped"] > 1400


@pytest.mark.heavy
def test_a_request_that_cannot_meet_its_deadline_gets_504_and_keeps_nobody_out(checkpoint):
    with serve(checkpoint("laya"), *LONG_ROWS, "--deadline", 5) as server, Client(server.port) as hopeless:
        hopeless.send(post(HEAVY))
        hopeless.socket.shutdown(socket.SHUT_WR)
        select.select([hopeless.socket], [], [], 60)  # it has been accepted
        server.ask(REQUEST)
        assert_error(hopeless.read(), 504, "timeout")


@pytest.mark.skipif(HAS_ASAN, reason="the sanitizer keeps freed memory")
def test_open_connections_do_not_keep_the_memory_of_large_bodies(server):
    before = resident_bytes(server.process)
    with contextlib.ExitStack() as stack:
        for _ in range(6):
            client = stack.enter_context(Client(server.port))
            assert [client.exchange(post(body)).status for body in (BODY.ljust(20 << 20), BODY)] == [200, 200]
        assert resident_bytes(server.process) - before < 20 << 20


def test_the_key(keyed):
    for wrong in ("", "Bearer", "Bearer ", KEY, f"Basic {KEY}", f"Bearer {KEY[:-1]}", f"Bearer {KEY}{KEY}"):
        response = exchange(keyed, post(BODY, Authorization=wrong))
        assert_error(response, 401, "authentication_error")
        assert response.headers["www-authenticate"] == "Bearer"
    for route in (("GET", "/v1/models"), ("GET", "/v1/cache/stats"), ("POST", "/v1/cache/reset")):
        assert_error(exchange(keyed, head(*route)), 401, "authentication_error")
        assert exchange(keyed, head(*route, Authorization=f"Bearer {KEY}")).status == 200
    assert_error(exchange(keyed, head(Content_Length=1 << 20)), 401, "authentication_error")
    with Client(keyed.port) as client:
        assert client.exchange(post(BODY, Authorization=f"bearer  {KEY} ")).status == 200
        assert client.exchange(post(BODY)).status == 401
    assert [keyed.send("GET", path)[0] for path in ("/health", "/ready")] == [200, 200]
    assert KEY not in keyed.log()


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://elsewhere.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:8080", "Origin": "http://localhost:3000"}, 403),
        ({"Host": "localhost", "Origin": "https://localhost", "Sec-Fetch-Site": "cross-site"}, 403),
        ({"Host": "rebound.example", "Origin": "http://rebound.example", "Sec-Fetch-Site": "same-origin"}, 403),
        ({"Host": "127.0.0.1.example"}, 403),
        ({"Host": "127.127.127.127.example"}, 403),
        ({"Host": "localhost:8080", "Origin": "http://localhost:8080"}, 200),
        ({"Host": "[::1]:8080"}, 200),
        ({"Host": "App.Localhost"}, 200),
        ({"Origin": "https://proxy.example", "Sec-Fetch-Site": "same-origin"}, 200),
    ],
)
def test_without_a_key_a_page_from_another_origin_is_refused(server, keyed, headers, status):
    for path in ("/v1/systemone", "/v1/cache/reset"):
        assert server.send("POST", path, BODY, {"Content-Type": "text/plain", **headers})[0] == status
    assert keyed.send("POST", "/v1/systemone", BODY, {"Authorization": f"Bearer {KEY}", **headers})[0] == 200


def test_the_flag_wins_over_the_variable(checkpoint):
    with serve(checkpoint("laya"), "--api-key", "flag", env={"ONEPASS_API_KEY": KEY}) as server:
        statuses = [exchange(server, post(BODY, Authorization=f"Bearer {key}")).status for key in ("flag", KEY)]
    assert statuses == [200, 401]


@pytest.mark.parametrize(
    ("arguments", "env", "cause"),
    [
        (["--host", "0.0.0.0"], {}, "--allow-no-key"),
        (["--host", "::"], {"ONEPASS_API_KEY": ""}, "--allow-no-key"),
        ([], {"OMNI_JEV_BIND": "0.0.0.0:0"}, "--allow-no-key"),
        ([], {"OMNI_JEV_BIND": "8080"}, "HOST:PORT"),
        ([], {"ONEPASS_API_KEY": "two words"}, "ONEPASS_API_KEY"),
        (["--api-key", ""], {}, "--api-key"),
        (["--port", 65536], {}, "not a port"),
        *((["--cors-origin", text], {}, "not an origin") for text in ("*", "null", "a.example", "https://a.example/b")),
        (["--max-body", "2G"], {}, "not a size"),
        (["--max-connections", 2**31 - 1], {}, "ulimit"),
    ],
)
def test_bad_settings_are_refused_before_the_port_opens(tmp_path, arguments, env, cause):
    result = run("serve", tmp_path, "--port", 0, *arguments, env=env)
    assert result.returncode == 2 and cause in result.stderr and "listening" not in result.stderr


@pytest.mark.parametrize("flags", [["--allow-no-key"], ["--api-key", KEY]])
def test_a_key_or_the_flag_opens_other_addresses_and_a_bad_model_ends_the_server(tmp_path, flags):
    result = run("serve", tmp_path, "--host", "0.0.0.0", "--port", 0, *flags)
    assert result.returncode == 1 and "listening on http://0.0.0.0:" in result.stderr and "not a model" in result.stderr


def test_a_low_limit_on_open_files_does_not_stop_a_plain_start(tmp_path):
    command = ["sh", "-c", 'ulimit -n 512 && exec "$@"', "sh", BINARY, "serve", tmp_path, "--port", "0"]
    assert "listening" in subprocess.run(command, capture_output=True, text=True).stderr


def test_a_port_in_use_is_named(server, tmp_path):
    result = run("serve", tmp_path, env={"OMNI_JEV_BIND": f"127.0.0.1:{server.port}"})
    assert result.returncode == 1 and f"port {server.port}" in result.stderr and "--port" in result.stderr


def test_ipv6(checkpoint):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    command = [BINARY, "serve", checkpoint("laya")]
    with subprocess.Popen(command, env={"OMNI_JEV_BIND": "[::1]:0"}, stderr=subprocess.PIPE, text=True) as process:
        try:
            with Client(int(re.search(r"http://\[::1\]:(\d+)", process.stderr.readline())[1]), "::1") as client:
                assert client.exchange(head("GET", "/health")).status == 200
        finally:
            process.terminate()
    assert process.returncode == 0


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_the_port_opens_before_the_model_and_a_signal_ends_a_download(tmp_path, stop):
    with socket.create_server(("127.0.0.1", 0)) as silent_hub:
        env = hub_environment(tmp_path, f"http://127.0.0.1:{silent_hub.getsockname()[1]}")
        with serve("some/model", env=env, ready=False) as server:
            assert select.select([silent_hub], [], [], 60)[0]
            response = exchange(server, head("GET", "/health"))
            assert (response.status, json.loads(response.body)) == (200, {"status": "loading"})
            for sent in (head("GET", "/ready"), head("GET", "/v1/models"), post(BODY)):
                assert_error(exchange(server, sent), 503, "unavailable")
            server.process.send_signal(stop)
            assert server.process.wait(timeout=20) == 0


def test_sigterm_finishes_accepted_work(checkpoint):
    request = {"state": "a " * 500, "questions": {f"q{i}": REQUEST["questions"]["leak"] for i in range(8)}}
    with serve(checkpoint("laya"), *LONG_ROWS) as server, Client(server.port) as idle, Client(server.port) as busy:
        assert idle.exchange(post(BODY)).status == 200
        busy.send(post(json.dumps(request).encode()))
        busy.socket.shutdown(socket.SHUT_WR)
        select.select([busy.socket], [], [], 60)  # the first bytes go to a half-closed client once its work is accepted
        server.process.terminate()
        assert idle.is_closed()
        assert len(json.loads(busy.read().body)["answers"]) == 8
        assert server.process.wait(timeout=60) == 0


def test_a_client_that_leaves_takes_its_work_along(checkpoint):
    with serve(checkpoint("laya"), *LONG_ROWS, "--deadline", 3600) as server:
        with Client(server.port) as client:
            client.send(post(HEAVY))
            client.socket.shutdown(socket.SHUT_WR)
            select.select([client.socket], [], [], 60)
        server.process.terminate()
        assert server.process.wait(timeout=10) == 0


@pytest.mark.parametrize("compression", ["zstd", None])
def test_the_official_sdk(keyed, compression):
    state = {"note": "Pump 4 has been leaking since noon.", "blank": " " * 1500}  # over the size that it compresses
    questions = {
        "leak": {"type": "noul", "instructions": "Is fluid escaping?", "criteria": {"true": "any drip"}},
        "crew": {"type": "choice", "instructions": "Who goes?", "criteria": {"plumbing": "pipes", "none": None}},
        "risk": {"type": "score", "instructions": "How risky?", "criteria": ["minor", {"level": "serious"}]},
    }
    plain = post(json.dumps({"state": state, "questions": questions}).encode(), Authorization=f"Bearer {KEY}")
    expected = json.loads(exchange(keyed, plain).body)["answers"]
    with typesafe_sdk.TypeSafeClient(api_key=KEY, base_url=keyed.url, compression=compression) as client:
        response = client.system_one(state=state, questions=questions)
        assert response.request_id and response.model == "laya"
        assert response.answers["leak"].noul == expected["leak"]["noul"]
        assert response.answers["crew"].probabilities == expected["crew"]["probabilities"]
        assert response.answers["risk"].score == expected["risk"]["score"]
        assert "jev-latest" in [model.name for model in client.models.list().models]
        with pytest.raises(typesafe_sdk.TypeSafeBadRequestError, match="Unknown model: other"):
            client.system_one(state=state, questions=questions, model="other")
    with (
        typesafe_sdk.TypeSafeClient(api_key="wrong", base_url=keyed.url) as client,
        pytest.raises(typesafe_sdk.TypeSafeAuthenticationError),
    ):
        client.system_one(state=state, questions=questions)


@pytest.mark.parametrize(
    ("name", "key"),
    [("laya", None), ("laya", KEY), ("roberta-mnli", None), pytest.param("decider-2b", KEY, marks=pytest.mark.heavy)]
    + [pytest.param(name, None, marks=pytest.mark.heavy) for name in ["cua-s1-4b", "jev-27b-vl", "qwen3.5-0.8b"]],
)
def test_jevcompat(checkpoint, tmp_path, name, key):
    with serve(checkpoint(name), "--deadline", 3600, *(["--api-key", key] if key else [])) as server:
        command = [Path(sys.executable).with_name("jevcompat"), "test", server.url, "--json", tmp_path / "report.json"]
        result = subprocess.run([*command, *(["--key", key] if key else [])], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
    results = json.loads((tmp_path / "report.json").read_text())["results"]
    unmet = [rule for rule in results if rule["status"] != "pass"]  # the SHOULD rules too
    assert all(rule["status"] == "skip" and rule["id"].startswith("auth.") for rule in unmet), result.stdout

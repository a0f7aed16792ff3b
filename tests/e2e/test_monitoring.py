"""/metrics, as Prometheus's own parser reads it, and the request log."""

import json
import os
import pty
import re
import select
import shlex
import signal
import subprocess

import pytest
from harness import BINARY, Server, serve
from prometheus_client.parser import text_string_to_metric_families
from raw_http import BODY, REQUEST, Client, head, post

KEY = "s3cret-key"
AUTHORIZED = {"Authorization": f"Bearer {KEY}"}
ODD_NAME = 'odd "name\\\nstatus=1'


@pytest.fixture
def odd_model(checkpoint, tmp_path):
    (tmp_path / ODD_NAME).symlink_to(checkpoint("laya"))
    return tmp_path / ODD_NAME


def test_metrics_count_what_happened(checkpoint, odd_model):
    with serve(odd_model, checkpoint("decider-2b"), "--api-key", KEY) as server, Client(server.port) as client:
        assert server.send("GET", "/metrics")[0] == 401
        cached = json.dumps(REQUEST | {"model": "decider-2b", "state": "word " * 200}).encode()
        responses = [client.exchange(post(body, **AUTHORIZED)) for body in (BODY, BODY, cached, cached, cached, b"{")]
        client.exchange(head("GET", "/private/path"))
        client.exchange(head("GET", "/health"))  # by its answer, the connection's earlier requests are counted
        _, headers, text = server.send("GET", "/metrics", headers=AUTHORIZED)
        cache = json.loads(server.send("GET", "/v1/cache/stats", headers=AUTHORIZED)[2])
    assert headers["content-type"].startswith("text/plain; version=0.0.4")
    families = list(text_string_to_metric_families(text.decode()))
    assert all(family.documentation and family.type != "unknown" for family in families)
    values = {(s.name.removeprefix("onepass_"), *s.labels.values()): s.value for f in families for s in f.samples}
    expected = {
        ("ready",): 1,
        ("requests_total", "/v1/systemone", "200"): 5,
        ("requests_total", "/v1/systemone", "422"): 1,
        ("requests_total", "other", "404"): 1,
        ("errors_total", "json_invalid"): 1,
        ("errors_total", "authentication_error"): 1,
        ("answers_total", ODD_NAME): 2,
        ("questions_total", "decider-2b"): 3,
        ("input_tokens_total", ODD_NAME): 2 * json.loads(responses[0].body)["usage"]["input_tokens"],
        ("request_duration_seconds_bucket", "/v1/systemone", ODD_NAME, "+Inf"): 2,
        ("request_duration_seconds_count", "/v1/systemone", "decider-2b"): 3,
        ("stage_duration_seconds_count", "device", "decider-2b"): 3,
        ("model_info", responses[2].headers["x-onepass-fingerprint"], "decider-2b", ""): 1,
        ("queue_requests",): 0,
        ("cache_hits_total",): cache["hits"],
    }
    assert {name: values[name] for name in expected} == expected
    assert cache["hits"] > 0 and values["batch_requests_count",] >= 5 and values["process_resident_memory_bytes",] > 1e6
    stages = {name[1]: value for name, value in values.items() if name[::2] == ("stage_duration_seconds_sum", ODD_NAME)}
    assert list(stages) == ["read", "parse", "prepare", "queue", "device", "print", "write"]
    assert 0 < sum(stages.values()) <= values["request_duration_seconds_sum", "/v1/systemone", ODD_NAME]
    timed = sum(float(re.search(r"device;dur=([\d.]+)", r.headers["server-timing"])[1]) for r in responses[:2])
    assert stages["device"] == pytest.approx(timed / 1000, abs=1e-5)
    buckets = [value for name, value in values.items() if name[0] == "batch_tokens_bucket"]
    assert buckets == sorted(buckets) and buckets[-1] == values["batch_tokens_count",]


@pytest.mark.parametrize("form", ["text", "json", "off"])
def test_a_line_for_each_request_and_nothing_of_the_clients_in_it(odd_model, form):
    private = json.dumps({"state": "PRIVATE", "questions": {"PRIVATE": REQUEST["questions"]["leak"]}}).encode()
    sent = [
        post(private, **AUTHORIZED),
        post(private.replace(b"noul", b"PRIVATE"), **AUTHORIZED),
        post(b'{"model":"PRIVATE",' + private[1:], **AUTHORIZED),
        post(private, Authorization="Bearer PRIVATE"),
        head("GET", f"/PRIVATE?key={KEY}", User_Agent="PRIVATE"),
        b"PRIVATE\r\n\r\n",
    ]
    with serve(odd_model, "--api-key", KEY, "--log", form) as server:
        with Client(server.port) as client:
            responses = [client.exchange(data) for data in sent]
        server.process.terminate()
        server.process.wait()
        log = server.log()
    assert "PRIVATE" not in log and KEY not in log
    lines = [line for line in log.splitlines() if not line.startswith("onepass: ") and "/ready" not in line]
    records = [
        json.loads(line) if form == "json" else dict(f.split("=", 1) for f in shlex.split(line)) for line in lines
    ]
    expected = [] if form == "off" else [(r.headers["x-typesafe-request-id"], r.status) for r in responses]
    assert [(record["id"], int(record["status"])) for record in records] == expected
    if records:
        assert records[0]["model"].startswith("odd") and records[0]["client"] == "127.0.0.1"
        assert int(records[0]["input_tokens"]) == json.loads(responses[0].body)["usage"]["input_tokens"]
        assert 0 < float(records[0]["device_ms"]) < float(records[0]["total_ms"])
        errors = ["union_tag_invalid", "api_usage_error", "authentication_error", "not_found", "api_usage_error"]
        assert [record.get("error") for record in records] == [None, *errors]


@pytest.mark.parametrize("form", ["text", "json"])
def test_the_callers_ids_are_logged_as_text(checkpoint, form):
    trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
    forged = 'a" status=500 \\ \'{"x":\t\u009b2J é'
    sent = [
        post(BODY, X_Request_Id="order-17", Traceparent=trace),
        post(BODY),
        post(b"{", X_Request_Id=forged),
        post(BODY, X_Request_Id="~").replace(b"~", b"\xff\xfe"),
        post(BODY, X_Request_Id="one", x_request_id="two", Traceparent="t" * 50000),
    ]
    with serve(checkpoint("laya"), "--log", form) as server, Client(server.port) as client:
        responses = [client.exchange(data) for data in sent]
        server.wait_until(lambda: server.log().count("/v1/systemone") == len(sent))
        lines = [line for line in server.log().split("\n") if "/v1/systemone" in line]
    pair = re.compile(r'(\w+)=("(?:\\.|[^"\\])*"|\S+)(?: |$)')
    records = [
        json.loads(line) if form == "json" else {k: json.loads(v) if v[0] == '"' else v for k, v in pair.findall(line)}
        for line in lines
    ]
    assert [(record.get("x_request_id"), record.get("traceparent"), int(record["status"])) for record in records] == [
        ("order-17", trace, 200),
        (None, None, 200),
        (forged.replace("\t", "\\x09").replace("\u009b", "\\x9b"), None, 422),
        ("\\xff\\xfe", None, 200),
        ("one, two", "t" * 200 + "...", 200),
    ]
    assert records[0]["fingerprint"] == responses[0].headers["x-onepass-fingerprint"]


@pytest.mark.parametrize("open_log", [os.pipe, pty.openpty])
def test_a_log_that_nobody_reads_holds_up_no_request_no_reload_and_no_stop(checkpoint, open_log):
    reader, writer = open_log()
    command = [BINARY, "serve", checkpoint("laya"), "--port", "0"]
    with open(reader, "rb", buffering=0) as log, subprocess.Popen(command, stdout=writer, stderr=writer) as process:
        os.close(writer)
        try:
            server = Server(process, None)
            server.log = lambda: "the log is not read"
            assert select.select([log], [], [], 60)[0]
            server.port = int(re.search(rb":(\d+) ", log.readline())[1])
            server.wait_until(lambda: server.send("GET", "/ready")[0] == 200)
            sent = head("GET", "/health", X_Request_Id="i" * 200, Traceparent="t" * 200)
            with Client(server.port) as client:
                for _ in range(60):  # about 3 MiB of lines
                    client.send(sent * 100)
                    assert {client.read().status for _ in range(100)} == {200}
            assert server.metric("onepass_log_dropped_lines_total") > 1000
            for count in (1, 2):
                process.send_signal(signal.SIGHUP)
                server.wait_until(lambda count=count: server.metric("onepass_reloads_total") == count)
            server.ask(REQUEST)
            process.terminate()
            assert process.wait(timeout=60) == 0
        finally:
            process.kill()

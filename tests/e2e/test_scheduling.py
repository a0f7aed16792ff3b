"""Short requests beside long ones, and clients that stop waiting. tests/unit/test_scheduling.c tests the policy."""

import contextlib
import json
import random
import select

import pytest
import typesafe_sdk
from harness import serve
from raw_http import BODY, REQUEST, Client, post
from references.pictures import base64_of, data_url, file_of, picture
from references.samples import words

LONG = {**REQUEST, "state": words(random.Random(0), 4000)}
MEDIUM = {**REQUEST, "state": words(random.Random(0), 1500)}


def on_image(width, height, seed=0):
    return {**REQUEST, "images": [data_url(picture(width, height, seed))]}


@pytest.mark.parametrize(
    ("name", "heavy", "shorts"),
    [
        ("laya", LONG, [REQUEST]),
        ("d3-lite", MEDIUM, [REQUEST]),
        ("qwen3.5-0.8b", MEDIUM, [REQUEST]),
        ("qwen3.5-0.8b", on_image(1280, 960), [REQUEST, on_image(64, 96)]),
    ],
    ids=["encoder", "bidirectional", "decoder", "image"],
)
def test_requests_inside_a_paused_pass_change_no_byte(checkpoint, name, heavy, shorts):
    flags = ["--device", "cpu", "--max-len", 8192, "--deadline", 1e6, "--cache-size", 0]
    with serve(checkpoint(name), *flags) as server, Client(server.port) as client:
        sent = post(json.dumps(heavy).encode())
        expected = client.exchange(sent)[::2]
        expected_shorts = [server.post(short) for short in shorts]
        assert {status for status, _ in [expected, *expected_shorts]} == {200}
        for _ in range(50):
            client.send(sent)
            while not select.select([client.socket], [], [], 0)[0]:
                assert [server.post(short) for short in shorts] == expected_shorts
            assert client.read()[::2] == expected
            if server.metric("onepass_nested_passes_total") >= 4:
                return
        pytest.fail("no pass was interrupted")


@contextlib.contextmanager
def server_with_queue(checkpoint, seconds):
    """Yields a server with at least this much work queued, all of it requests like LONG."""
    sent = post(json.dumps(LONG).encode())
    flags = ["--device", "cpu", "--threads", 1, "--max-len", 8192, "--deadline", 1e6]
    with serve(checkpoint("laya"), *flags) as server, contextlib.ExitStack() as stack:
        while server.metric("onepass_queue_seconds") < seconds:
            stack.enter_context(Client(server.port)).send(sent)
        yield server


@pytest.mark.heavy
def test_the_sdk_is_refused_what_it_would_not_wait_for(checkpoint):
    with server_with_queue(checkpoint, 20) as server:
        no_retry = typesafe_sdk.RetryPolicy(max_retries=0)
        with typesafe_sdk.TypeSafeClient(api_key="any", base_url=server.url, retry=no_retry) as client:
            with pytest.raises(typesafe_sdk.TypeSafeAPIError, match="a longer timeout in the Request-Timeout header"):
                client.system_one(**LONG)
            assert client.system_one(**REQUEST).answers.keys() == {"leak"}
            with pytest.raises(typesafe_sdk.TypeSafeAPITimeoutError):  # so the request was admitted
                client.system_one(**LONG, timeout=0.3, extra_headers={"Request-Timeout": "3600"})


@pytest.mark.heavy
def test_an_image_is_not_decoded_if_the_queue_has_no_time_for_it(checkpoint):
    """Damaged pixels get 422 only if they are decoded. One of the two sizes is sure to join the full queue."""
    files = [file_of(picture(1280, height)) for height in (960, 1120)]
    damaged = [
        json.dumps({**REQUEST, "images": [base64_of(file[:100] + bytes(100) + file[200:])]}).encode() for file in files
    ]
    queued = [post(json.dumps(on_image(1280, 960, seed)).encode()) for seed in range(1, 25)]
    flags = ["--device", "cpu", "--threads", 1, "--deadline", 1e6]
    with serve(checkpoint("qwen3.5-0.8b"), *flags) as server, contextlib.ExitStack() as stack:
        client = stack.enter_context(Client(server.port))
        for sent in queued:
            stack.enter_context(Client(server.port)).send(sent)
        server.wait_until(lambda: server.metric("onepass_queue_requests") >= 12, 60)
        timeout = f"{server.metric('onepass_queue_seconds') / 3:.3f}"
        assert 529 in [client.exchange(post(body, Request_Timeout=timeout)).status for body in damaged]
        assert [client.exchange(post(body)).status for body in damaged] == [422, 422]


def test_a_timeout_that_cannot_be_read_is_refused(checkpoint):
    with serve(checkpoint("laya")) as server, Client(server.port) as client:
        assert client.exchange(post(BODY, Request_Timeout="2.5")).status == 200
        response = client.exchange(post(BODY, Request_Timeout="5s"))
        assert response.status == 400 and b"Request-Timeout must be" in response.body

"""HTTP as bytes on a socket: framing, limits, time limits and compression."""

import contextlib
import gzip
import json
import random
import select
import socket
import time

import pytest
from harness import serve
from raw_http import BODY, Client, assert_error, chunked, head, post
from zstandard_codec import zstd

LIMIT = 1 << 20


@pytest.fixture(scope="module")
def server(checkpoint):
    with serve(checkpoint("laya"), "--max-body", "1M") as server:
        yield server


@pytest.fixture(scope="module")
def expected(server):
    return server.post(json.loads(BODY))[1]


@pytest.fixture
def client(server):
    with Client(server.port) as client:
        yield client


def padded(size):
    return BODY.ljust(size)


@pytest.mark.parametrize(
    "sent", [b"POST /v1/sys", head(Content_Length=50)[:-2], post(BODY)[:-1], chunked(BODY)[:-5], chunked(BODY)[:-2]]
)
def test_a_cut_upload_gets_400(client, sent):
    client.send(sent)
    client.socket.shutdown(socket.SHUT_WR)
    assert_error(client.read(), 400, "api_usage_error")
    assert client.is_closed()


@pytest.mark.parametrize("framed", [post, chunked])
def test_the_body_limit_is_exact(client, framed, expected):
    assert client.exchange(framed(padded(LIMIT))).body == expected
    assert_error(client.exchange(framed(padded(LIMIT + 1))), 413, "request_too_large")
    assert client.is_closed()


@pytest.mark.parametrize("framed", [post, chunked])
def test_a_413_reaches_a_client_that_sends_everything_first(client, framed):
    assert_error(client.exchange(framed(padded(24 * LIMIT))), 413, "request_too_large")


@pytest.mark.parametrize(
    "sent", [head(Content_Length=1 << 62), head(Transfer_Encoding="chunked") + b"1\r\n{\r\nffffffffffffff\r\n"]
)
def test_an_announced_size_is_refused_at_once(client, sent):
    assert_error(client.exchange(sent), 413, "request_too_large")


def test_a_slow_upload_gets_408_and_an_idle_connection_does_not(checkpoint):
    with serve(checkpoint("laya"), "--upload-timeout", 0.5) as server, Client(server.port) as idle:
        assert idle.exchange(post(BODY) + b"\r\n").status == 200
        with Client(server.port) as in_head, Client(server.port) as in_body, Client(server.port) as dripping:
            in_head.send(b"POST /v1/systemone HTTP/1.1\r\nHo")
            in_body.send(post(BODY)[:-1])
            dripping.send(head(Content_Length=100000))
            while not select.select([dripping.socket], [], [], 0.02)[0]:
                dripping.send(b" ")
            for client in (in_head, in_body, dripping):
                assert_error(client.read(), 408, "timeout")
        assert idle.exchange(post(BODY)).status == 200


@pytest.mark.parametrize(
    "sent",
    [
        b"\x16\x03\x01\x02\x00\x01",
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
        b"GET /health\r\n\r\n",
        head("GET", "/health").replace(b"Host:", b"no colon\r\nHost:"),
        head("GET", "/health", X="\x00"),
        post(b"{}").replace(b"Length:", b"Length :"),
        post(b"{} ", content_length=2),
        head(Content_Encoding="gzip", content_encoding="zstd"),
        head(Content_Length=-1),
        head(Content_Length="9" * 30),
        head(Content_Length=5, Transfer_Encoding="chunked") + b"0\r\n\r\n",
        head(Transfer_Encoding="gzip, chunked") + b"0\r\n\r\n",
        head(Transfer_Encoding="identity"),
        head(Transfer_Encoding="chunked") + b"zz\r\n",
        head(Transfer_Encoding="chunked") + b"1\r\n{xx0\r\n\r\n",
    ],
)
def test_bad_framing_gets_400_and_ends_the_connection(client, sent):
    assert_error(client.exchange(sent), 400, "api_usage_error")
    assert client.is_closed()


SOUND = head(Transfer_Encoding="chunked", X="y") + b"%x;a=b\r\n%s\r\n0\r\nTrailer: t\r\n\r\n" % (len(BODY), BODY)
LINE_ENDS = [at for at in range(len(SOUND)) if SOUND.startswith(b"\r\n", at)]


@pytest.mark.parametrize("bare", [b"\n", b"\r", b"\r\r\n", b"\rx"])
def test_every_line_must_end_in_crlf(server, client, expected, bare):
    assert client.exchange(SOUND).body == expected and len(LINE_ENDS) == 10
    for at in LINE_ENDS:
        with Client(server.port) as sender:
            response = sender.exchange(SOUND[:at] + bare + SOUND[at + 2 :] + head("GET", "/health"))
            assert_error(response, 400, "api_usage_error")
            assert b"Malformed HTTP" in response.body and sender.is_closed()


@pytest.mark.parametrize(
    ("after_size", "is_sound"),
    [(text, True) for text in (b";a", b" \t; a = b;c", b';a="x;\\"y";b=""')]
    + [
        (text, False) for text in (b" junk", b" 0", b" ", b"x", b";", b";a=", b";a=b c", b';a="x', b';a="x\\', b";a\nb")
    ],
)
def test_only_extensions_may_follow_a_chunks_size(client, after_size, is_sound):
    assert client.exchange(SOUND.replace(b";a=b", after_size)).status == (200 if is_sound else 400)


@pytest.mark.parametrize(
    "headers",
    [
        b"",
        b"Host: localhost\r\nHost: localhost\r\n",
        b"Host: a b\r\n",
        b"Host: a@localhost\r\n",
        b" Host: localhost\r\n",
    ]
    + [b"Host: localhost\r\nX: folded\r\n over\r\n", b"Host: localhost\r\n: nameless\r\n"],
)
def test_http_1_1_needs_one_host_and_whole_header_lines(client, headers):
    assert_error(client.exchange(b"GET /health HTTP/1.1\r\n" + headers + b"\r\n"), 400, "api_usage_error")
    assert client.is_closed()


def test_chunked_http_1_0_ends_the_connection(client, expected):
    sent = chunked(BODY, Connection="keep-alive").replace(b"HTTP/1.1", b"HTTP/1.0")
    response = client.exchange(sent + head("GET", "/health"))
    assert (response.body, response.headers["connection"]) == (expected, "close") and client.is_closed()


def test_tabs_around_a_headers_value_are_passed_over(client, expected):
    assert client.exchange(head(Content_Length=f"\t{len(BODY)}\t") + BODY).body == expected
    assert client.exchange(chunked(BODY).replace(b"chunked", b"chunked \t")).body == expected
    assert client.exchange(post(BODY, Connection="close\t").replace(b".1\r\nCo", b".1\t\r\nCo")).body == expected
    assert client.is_closed()


@pytest.mark.parametrize("endless", [b"1;a=" + b"b" * 90000, b"0\r\n" + b"X: y\r\n" * 15000], ids=["size", "trailers"])
def test_a_chunks_line_and_the_trailers_have_a_limit(client, endless):
    assert_error(client.exchange(head(Transfer_Encoding="chunked") + endless), 431, "request_too_large")


def test_a_chunks_end_is_checked_across_reads(client):
    client.send(head(Transfer_Encoding="chunked") + b"1\r\n{\r")
    time.sleep(0.05)
    assert_error(client.exchange(b"x0\r\n\r\n"), 400, "api_usage_error")


def test_headers_have_a_limit(client):
    assert client.exchange(post(BODY, X_Long="a" * 80000)).status == 200
    assert_error(client.exchange(post(BODY, X_Long="a" * 82000)), 431, "request_too_large")


def test_pipelined_requests_are_answered_in_order_with_their_own_ids(client, expected):
    requests = [post(BODY), post(b"{"), head("GET", "/nowhere"), post(BODY, path="/health"), chunked(BODY, size=7)]
    client.send(b"".join(requests) * 3)
    responses = [client.read() for _ in range(15)]
    assert [response.status for response in responses] == [200, 422, 404, 405, 200] * 3
    assert {response.body for response in responses if response.status == 200} == {expected}
    assert len({response.headers["x-typesafe-request-id"] for response in responses}) == 15


def test_a_request_may_arrive_byte_by_byte(client, expected):
    for byte in chunked(gzip.compress(BODY), size=50, X_Empty="", Content_Encoding="gzip "):
        client.send(bytes([byte]))
        time.sleep(0.0005)
    assert client.read().body == expected


def test_chunk_extensions_and_trailers_are_passed_over(client, expected):
    body = b"%x;name=value\r\n%s\r\n0\r\nContent-Type: multipart/form-data\r\n\r\n" % (len(BODY), BODY)
    assert client.exchange(head(Transfer_Encoding="Chunked") + body).body == expected


def test_expect_continue(client, expected):
    assert client.exchange(head(Content_Length=len(BODY), Expect="100-Continue")).status == 100
    assert client.exchange(BODY).body == expected
    assert_error(client.exchange(head(path="/nowhere", Content_Length=5, Expect="100-continue")), 404, "not_found")
    assert client.is_closed()


def test_head_has_no_body(client):
    for path in ("/v1/models", "/nowhere"):
        client.send(head("HEAD", path) + head("GET", path))
        only_head, whole = client.read(has_body=False), client.read()
        assert (only_head.status, int(only_head.headers["content-length"])) == (whole.status, len(whole.body))


def test_http_1_0_closes_unless_asked_not_to(client):
    assert (
        client.exchange(b"GET /ready HTTP/1.0\r\nConnection: keep-alive\r\n\r\n").headers["connection"] == "keep-alive"
    )
    assert client.exchange(b"GET /ready HTTP/1.0\r\n\r\n").headers["connection"] == "close"
    assert client.is_closed()


def test_an_offer_of_http_2_is_passed_over(client, expected):
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2_Settings": "AAMAAABk"}
    assert client.exchange(head("GET", "/ready", **offer)).status == 200
    assert client.exchange(post(BODY, **offer)).body == expected
    assert client.exchange(post(BODY, Connection="close")).body == expected
    assert client.is_closed()


def test_a_query_and_an_absolute_target_find_their_route(client, expected):
    assert client.exchange(post(BODY, path="/v1/systemone?trace=1")).body == expected
    assert client.exchange(post(BODY, path="http://127.0.0.1/v1/systemone")).body == expected
    assert_error(client.exchange(head("GET", "/" + "é" * 35000)), 404, "not_found")


def test_a_client_that_has_closed_its_sending_side_gets_its_answer(client, expected):
    client.send(post(BODY))
    client.socket.shutdown(socket.SHUT_WR)
    assert client.read().body == expected


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("zstd", zstd.compress)])
def test_compressed_bodies(client, expected, encoding, compress):
    def send(body):
        return client.exchange(post(body, Content_Encoding=encoding))

    whole = compress(BODY)
    assert send(whole).body == expected
    assert send(compress(BODY[:9]) + compress(b"") + compress(BODY[9:])).body == expected
    assert send(compress(padded(LIMIT))).body == expected
    assert_error(send(compress(padded(LIMIT + 1))), 413, "request_too_large")
    assert_error(send(compress(padded(LIMIT)) * 500), 413, "request_too_large")
    for corrupt in (b"", BODY, whole[:-1], whole[:20], whole + b"trailing"):
        assert_error(send(corrupt), 400, "api_usage_error")
    assert send(whole).body == expected


def test_the_zstd_window_is_bounded(client, expected):
    def with_window(log):
        stream = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: log})
        return post(stream.compress(BODY) + stream.flush(), Content_Encoding="zstd")

    assert client.exchange(with_window(25)).body == expected
    assert_error(client.exchange(with_window(26)), 413, "request_too_large")


@pytest.mark.parametrize("encoding", ["br", "deflate", "gzip, zstd"])
def test_an_unknown_encoding_gets_415(client, encoding):
    response = client.exchange(post(BODY, Content_Encoding=encoding))
    assert_error(response, 415, "unsupported_encoding")
    assert response.headers["accept-encoding"] == "gzip, zstd"


def test_large_bodies_share_a_limit(server, expected):
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(Client(server.port)) for _ in range(24)]
        for client in clients:
            client.send(post(padded(LIMIT))[:-1])
        refused = select.select([client.socket for client in clients], [], [], 60)[0][0]
        response = next(client for client in clients if client.socket is refused).read()
        assert_error(response, 529, "overloaded")
        assert server.post(json.loads(BODY))[1] == expected
    server.wait_until(lambda: server.send("POST", "/v1/systemone", padded(LIMIT))[0] == 200)


def test_connections_beyond_the_limit_get_529_but_health_checks_pass(checkpoint):
    with serve(checkpoint("laya"), "--max-connections", 2) as server, contextlib.ExitStack() as stack:
        held = [stack.enter_context(Client(server.port)) for _ in range(2)]
        assert [client.exchange(post(BODY)).status for client in held] == [200, 200]
        with Client(server.port) as surplus:
            response = surplus.exchange(post(BODY))
            assert_error(response, 529, "overloaded")
            assert response.headers["retry-after"] == "1" and surplus.is_closed()
        assert server.send("GET", "/health")[0] == 200
        held[0].close()
        server.wait_until(lambda: server.post(json.loads(BODY))[0] == 200)


def test_the_last_eighth_of_the_connections_are_refused_and_stay_open(checkpoint):
    questions = {str(i): {"type": "noul", "instructions": "?"} for i in range(20)}
    slow = post(json.dumps({"state": "a " * 4000, "questions": questions}).encode())
    flags = ["--max-connections", 64, "--max-len", 8192, "--max-queued-tokens", 10**9, "--deadline", 1e6]
    with serve(checkpoint("laya"), *flags, "--threads", 1) as server, Client(server.port) as late:
        with contextlib.ExitStack() as stack:
            for _ in range(56):
                stack.enter_context(Client(server.port)).send(slow)
            server.wait_until(lambda: server.metric("onepass_queue_requests") == 56)
            for _ in range(2):
                assert_error(late.exchange(post(BODY)), 529, "overloaded")
        server.wait_until(lambda: late.exchange(post(BODY)).status == 200)


def test_damaged_requests_never_get_a_5xx(server):
    seeded = random.Random(0)
    sound = [post(BODY), chunked(BODY, size=40), post(gzip.compress(BODY), Content_Encoding="gzip")]
    sound.append(post(zstd.compress(BODY), Content_Encoding="zstd"))
    for _ in range(600):
        damaged = bytearray(seeded.choice(sound))
        for _ in range(seeded.randint(1, 3)):
            at = seeded.randrange(1, len(damaged))
            damaged[at : at + seeded.randint(0, 2)] = seeded.choice([b"", b"\r\n", b'"', b"9", seeded.randbytes(1)])
        with Client(server.port) as client:
            client.send(damaged)
            client.socket.shutdown(socket.SHUT_WR)
            response = client.read()
            assert response.status < 500 and json.loads(response.body), damaged

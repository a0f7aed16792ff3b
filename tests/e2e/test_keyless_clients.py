"""Clients without the key cannot keep out those who have it."""

import contextlib
import resource
import select
import socket

import pytest
from harness import HAS_ASAN, limit_memory, serve
from raw_http import BODY, Client, assert_error, head, post

KEY = {"Authorization": "Bearer key"}


@pytest.fixture(scope="module")
def server(checkpoint):
    with serve(checkpoint("laya"), "--api-key", "key", "--max-connections", 8, "--log", "off") as server:
        yield server


@contextlib.contextmanager
def crowd(server, count, sent):
    """Connections that send these bytes, and then neither send nor read."""
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_connection(("127.0.0.1", server.port))) for _ in range(count)]
        for each in sockets:
            with contextlib.suppress(ConnectionError):  # it has had to give way already
                each.sendall(sent)
        yield sockets


def assert_is_open_to_others(server):
    for sent in (post(BODY, **KEY), head("GET", "/health"), head("GET", "/metrics", **KEY)):
        with socket.create_connection(
            ("127.0.0.1", server.port), timeout=30
        ) as client:  # the crowd would stay for 60 s
            client.sendall(sent)
            assert client.makefile("rb").readline() == b"HTTP/1.1 200 OK\r\n"


@pytest.mark.parametrize(
    "sent",
    [b"", b"POST /v1/sys", post(BODY)[:-1], post(BODY), head("GET", "/health"), head("GET", "/openapi.json") * 300],
    ids=["silent", "half a head", "half a body", "refused", "probe", "never reads"],
)
def test_a_crowd_gives_way(server, sent):
    with Client(server.port) as idle, Client(server.port) as uploading:
        assert idle.exchange(post(BODY, **KEY)).status == 200
        uploading.send(post(BODY, **KEY)[:-1])
        with crowd(server, 100, sent):
            assert_is_open_to_others(server)
            assert idle.exchange(post(BODY, **KEY)).status == uploading.exchange(BODY[-1:]).status == 200


def test_silent_connections_beyond_the_default_limit(checkpoint):
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if most_files < 4096:
        pytest.skip("needs 4,096 open files")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with serve(checkpoint("laya"), "--api-key", "key") as server, crowd(server, 1200, b""):
        assert_is_open_to_others(server)
        assert 1024 < server.metric("onepass_connections", KEY) <= 1088


def test_a_keyed_client_that_finds_every_place_taken_gets_529_and_the_crowd_does_not_hide_that(server):
    with contextlib.ExitStack() as stack:
        members = []
        while len(members) < 8:  # an earlier test's connections may not have been counted out yet
            client = stack.enter_context(Client(server.port))
            members += [client] if client.exchange(post(BODY, **KEY)).status == 200 else []
        with crowd(server, 100, b""), Client(server.port) as late:
            assert_error(late.exchange(post(BODY, **KEY)), 529, "overloaded")
            assert server.send("GET", "/health")[0] == 200
        assert not select.select([member.socket for member in members], [], [], 0)[0]


@pytest.mark.parametrize(("method", "path", "status"), [("GET", "/health", 200), ("POST", "/v1/systemone", 401)])
def test_their_bodies_take_neither_memory_nor_the_shared_budget(checkpoint, method, path, status):
    size = 8 << 20
    with serve(checkpoint("laya"), "--api-key", "key", "--max-body", size) as server, contextlib.ExitStack() as stack:
        if not HAS_ASAN:
            limit_memory(
                server.process, 112 << 20
            )  # their threads' stacks take 40 MiB, and their bodies would take 160
        clients = [stack.enter_context(Client(server.port)) for _ in range(20)]
        for client in clients:
            client.send(head(method, path, Content_Length=size) + bytes(size - 1))
        assert server.send("POST", "/v1/systemone", BODY.ljust(size), KEY)[0] == 200
        assert {client.read().status for client in clients} == {status}

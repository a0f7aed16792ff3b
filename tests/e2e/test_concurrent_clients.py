"""Everything that a server's threads share, used at once. CI also runs this under ThreadSanitizer."""

import gzip
import json
import random
from concurrent.futures import ThreadPoolExecutor

from harness import serve
from PIL import Image
from raw_http import BODY, REQUEST, Client, head, post
from references.pictures import data_url


def test_every_response_is_right_or_a_529_until_the_server_has_stopped(checkpoint):
    def to(path, body):
        return post(json.dumps(body).encode(), path=path)

    decoder = REQUEST | {"model": "qwen3.5-0.8b"}
    image = data_url(Image.radial_gradient("L").resize((64, 64)))
    requests = [
        post(BODY),
        post(gzip.compress(BODY), Content_Encoding="gzip"),
        post(b"{"),
        to("/v1/systemone", decoder),
        to("/v1/systemone", decoder | {"images": [image]}),
        to("/v1/systemone/batch", {"states": ["a", "b", "c"], "questions": REQUEST["questions"]}),
        to("/v1/decisions", {"input": "a", "questions": [{"type": "predicate", "instructions": "b"}]}),
        head("GET", "/health"),
    ]
    reports = [("GET", "/metrics"), ("GET", "/v1/cache/stats"), ("POST", "/v1/cache/reset")]
    flags = ["--device", "cpu,cpu", "--threads", 2, "--extras", "--max-image-tokens", 4, "--max-queued-tokens", 300]
    with serve(checkpoint("laya"), checkpoint("qwen3.5-0.8b"), *flags, "--deadline", 3600) as server:
        with Client(server.port) as client:
            expected = {sent: client.exchange(sent)[::2] for sent in requests}
        assert [status for status, _ in expected.values()] == [200, 200, 422, *[200] * 5]

        def use(seed):
            draw = random.Random(seed)
            with Client(server.port) as client:
                for sent in draw.sample(requests, len(requests)):
                    with Client(server.port) as leaver:
                        leaver.send(draw.choice(requests))
                    response = client.exchange(sent)
                    assert response.status == 529 or response[::2] == expected[sent]
                    assert server.send(*draw.choice(reports))[0] == 200

        with ThreadPoolExecutor(8) as pool:
            uses = pool.map(use, range(8))
            assert server.reload()
            list(uses)
        with Client(server.port) as last:
            assert last.exchange(requests[-1]).status == 200
            last.send(requests[5])
            server.process.terminate()
            assert server.process.wait(timeout=120) == 0, server.log()

"""Limits that hold for a whole body, preparation that can be stopped, and the truncation of huge states."""

import contextlib
import json
import random
import signal
import string
from pathlib import Path

import pytest
from family_tools import first_plans, one_question, text, tokenizer_of
from harness import HAS_ASAN, limit_memory, serve
from image_tools import png
from raw_http import BODY, Client, post
from references.pictures import base64_of

BATCH = "/v1/systemone/batch"
NOUL = {"type": "noul", "instructions": "Is it?"}
SPAN = {"type": "span", "criteria": ["who"], "threshold": 0}
MIB = 1 << 20


@contextlib.contextmanager
def capped(more, *arguments):
    with serve(*arguments, "--device", "cpu", "--threads", 1) as server:
        if not HAS_ASAN:
            limit_memory(server.process, more)
        yield server


def refusal(server, path, body):
    status, _, response = server.send("POST", path, json.dumps(body).encode())
    assert status in (400, 422), response[:300]
    return response.decode()


def black_png(side, tag):
    """Small as a file. The tag makes it differ from others of its size."""
    return "data:image/png;base64," + base64_of(png(side, side + tag, 1, 0, bytes((side + tag) * (side // 8 + 1))))


def repeated(question, count):
    return {f"q{index}": question for index in range(count)}


# One body


def test_the_limits_on_images_hold_for_all_states_together(checkpoint):
    def batch(images):
        return {"states": [{"images": list(each)} for each in images], "questions": {"q": NOUL}}

    with capped(64 * MIB, checkpoint("qwen3.5-0.8b"), "--max-image-tokens", 256) as server:
        assert "pixels" in refusal(server, BATCH, batch([black_png(11200, tag)] for tag in range(12)))
        assert "at most 64 images" in refusal(server, BATCH, batch([[black_png(64, 0)] * 2] * 33))
        assert server.send("POST", BATCH, json.dumps(batch([[black_png(64, 0)]] * 64)).encode())[0] == 200
    with capped(64 * MIB, checkpoint("qwen3.5-0.8b")) as server:
        assert "images take" in refusal(server, BATCH, batch([black_png(1024, tag)] for tag in range(20)))


def test_the_limits_on_text_hold_for_all_states_together(checkpoint):
    labels = [f"{index}" for index in range(255)]
    sets = {f"{index:0256}": {"type": "set", "criteria": labels} for index in range(64)}
    cases = [
        ("laya", text(2000), repeated(NOUL, 64), "tokens, and the limit for one body is 2097152"),
        ("laya", "a", repeated(NOUL | {"instructions": "a" * 10000}, 64), "over 32 MiB"),
        ("vela-0.3b", "a", sets, "at most 261120 options"),
        ("vela-0.3b", "a", dict(list(sets.items())[:4]), "the limit for one response"),
        ("vela-0.3b", text(2000), {"q": SPAN | {"criteria": labels}}, "pairs of a word and a label"),
        ("vela-0.8b", text(2000), repeated(SPAN, 4), "vectors from the model"),
    ]
    with capped(96 * MIB, *map(checkpoint, ["laya", "vela-0.3b", "vela-0.8b"]), "--max-len", 8192) as server:
        for model, state, questions, cause in cases:
            assert cause in refusal(server, BATCH, {"model": model, "states": [state] * 64, "questions": questions})


def test_a_spans_label_cannot_multiply_the_response(checkpoint):
    with capped(64 * MIB, checkpoint("vela-0.3b")) as server:
        request = one_question(text(2000), "span", criteria=["a" * 65000, "b" * 65000], threshold=0)
        assert "at most 256 bytes" in refusal(server, "/v1/systemone", request)
        assert server.ask(one_question(text(20), "span", criteria=["e" * 256], threshold=0))["spans"]["q"]


# Preparation


def cpu_seconds(server):
    fields = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / 100


@pytest.fixture(scope="module")
def slow_to_prepare():
    """A gigapixel."""
    images = [black_png(4000, tag) for tag in range(64)]
    return post(json.dumps({"state": "a", "images": images, "questions": {"q": NOUL}}).encode())


@pytest.mark.parametrize("event", ["hang-up", "SIGTERM", "deadline"])
def test_preparation_stops(checkpoint, slow_to_prepare, event):
    flags = ["--max-image-tokens", 16, "--threads", 1, "--deadline", 0.2 if event == "deadline" else 600]
    with serve(checkpoint("qwen3.5-0.8b"), *flags, "--log", "json") as server, Client(server.port) as client:
        start = cpu_seconds(server)
        client.send(slow_to_prepare)
        server.wait_until(lambda: cpu_seconds(server) > start + 0.05 or event == "deadline")
        if event == "hang-up":
            client.close()
            server.wait_until(lambda: '"status":499' in server.log())
            assert cpu_seconds(server) < start + 1
        elif event == "SIGTERM":
            server.process.send_signal(signal.SIGTERM)
            assert client.read().status == 503
        else:
            response = client.read()
            assert response.status == 504 and b"being prepared" in response.body


def test_a_client_that_only_stops_sending_gets_its_answer_after_a_slow_preparation(checkpoint):
    request = {"state": "a", "images": [black_png(4000, tag) for tag in range(3)], "questions": {"q": NOUL}}
    with serve(checkpoint("qwen3.5-0.8b"), "--max-image-tokens", 16) as server, Client(server.port) as client:
        client.send(post(json.dumps(request).encode()))
        client.socket.shutdown(1)
        assert client.read().status == 200


@pytest.mark.skipif(HAS_ASAN, reason="the sanitizer keeps freed memory")
def test_preparations_share_a_budget(checkpoint):
    """Each body takes 33 MiB to parse, and all of them 1.5 GiB."""
    body = BODY[:-1] + b',"unused":[' + b"0," * 1_000_000 + b"0]}"
    with capped(1100 * MIB, checkpoint("laya")) as server, contextlib.ExitStack() as stack:
        clients = [stack.enter_context(Client(server.port)) for _ in range(48)]
        for client in clients:
            client.send(post(body)[:-1])
        for client in clients:
            client.send(b"}")
        statuses = [client.read().status for client in clients]
        assert 200 in statuses and set(statuses) <= {200, 529} and clients[0].exchange(post(body)).status == 200


# Truncation


def huge_texts(size):
    generator = random.Random(0)

    def drawn(letters, count):
        return "".join(generator.choices(letters, k=count))

    prose = text(size // 40)
    return {
        "words": " ".join(generator.choices(prose.split(), k=size // 5)),
        "letters": drawn(string.ascii_lowercase, size),
        "digits": drawn(string.digits, size),
        "Chinese": drawn("的一是不了人我在有他这中大来上", size // 3),
        "one letter": "e" * (size + 5),
        "a syllable": "thé" * (size // 4 + 1),
        "spaces": "a" + " " * (size + 3),
        "a late run": drawn(string.ascii_lowercase, size // 2) + "-" * (size // 2 + 7),
        "an early run": "1" * (size // 2 + 1) + prose * 3 + "e" * (size // 2 + 3),
    }


def holds(sequence, part):
    return str(part)[1:-1] in str(sequence)


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("modernbert", ["letters", "spaces", "a late run"]),
        ("laya-multilingual", ["words", "one letter"]),
        ("lfm2.5-350m", ["digits", "an early run"]),
    ],
)
def test_a_huge_state_keeps_the_tokens_of_its_whole_text(checkpoint, request, is_thorough, name, shapes):
    """The reference is `tokenizers`, on the whole text."""
    folder = request.getfixturevalue("real_modernbert") if name == "modernbert" else checkpoint(name)
    texts = {shape: value for shape, value in huge_texts(MIB + 50_000).items() if is_thorough or shape in shapes}
    states = [state for value in texts.values() for state in (value, ["Hello", value])]
    plans = first_plans(
        folder, [one_question(state, criteria=["a", "b"]) for state in states], "--truncate", "--max-len", 400
    )
    tokenizer = tokenizer_of(folder)
    tokenizer.no_truncation()
    for index, (shape, value) in enumerate(texts.items()):
        whole = tokenizer.encode(json.dumps(["Hello", value], ensure_ascii=False), add_special_tokens=False).ids
        assert holds(plans[2 * index + 1][0]["ids"], whole[-200:-1]), shape
        start = tokenizer.encode(value[:200_000], add_special_tokens=False).ids
        assert holds(plans[2 * index][0]["ids"], start[1:200]), shape


@pytest.mark.parametrize("name", ["laya", "qwen3.5-0.8b"])
def test_an_unbroken_state_of_30_mb_takes_little_more_than_its_size(checkpoint, name):
    letters = "".join(random.Random(0).choices(string.ascii_lowercase, k=100_000))
    with capped(160 * MIB, checkpoint(name), "--truncate", "--max-len", 512) as server:
        for unit in ["e" * 100_000, letters]:
            exact = server.ask(one_question(unit * 3, "noul"))
            huge = server.ask(one_question(unit * 300, "noul"))
            assert huge["answers"] == exact["answers"] and "estimated" not in exact["x_truncated"]["q"]
            tokens = exact["x_truncated"]["q"]["state_tokens_dropped"] + exact["usage"]["input_tokens"]
            dropped = pytest.approx(100 * tokens, rel=0.05)
            assert huge["x_truncated"]["q"] == {"state_tokens_dropped": dropped, "cut_from": "end", "estimated": True}
            conversation = {"system": "Be kind.", "messages": [unit * 100, "Hi", unit * 100], "notes": unit * 100}
            assert server.ask(one_question(conversation, "noul"))["x_truncated"]["q"]["cut_from"] == "both"

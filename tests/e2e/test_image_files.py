"""Image files in batch, eval, ask and mcp."""

import base64
import json

import pytest
from harness import run, serve, talk_mcp
from PIL import Image
from tables import read_csv, read_lines, write

QUESTIONS = {"q1": {"type": "choice", "instructions": "What is it?", "criteria": ["cat", "dog"]}}
NAMES = ["cat/a.png", "cat/b.JPG", "dog/c.webp"]


@pytest.fixture(scope="module")
def model(checkpoint):
    return checkpoint("qwen3.5-0.8b")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("files") / "photos"
    for index, name in enumerate(NAMES):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.effect_mandelbrot((96, 64), (-2, -1, index, 1), 20).save(root / name)
    for name in ["cat/._a.png", "notes.txt", "dog/empty.png"]:
        write(root / name, "no image")
    write(root / "dog/half.png", (root / NAMES[0]).read_bytes()[:100])
    write(root.parent / "q.json", json.dumps(QUESTIONS))
    return root


@pytest.fixture(scope="module")
def expected(model, folder):
    with serve(model) as server:
        images = (base64.b64encode((folder / name).read_bytes()).decode() for name in NAMES)
        responses = [server.ask({"state": "", "images": [image], "questions": QUESTIONS}) for image in images]
    assert responses[0] != responses[1] != responses[2]
    return responses


def test_a_folder(model, folder, expected):
    result = run("batch", model, "--questions", folder.parent / "q.json", folder)
    lines = read_lines(result.stdout)
    assert [line["file"] for line in lines] == [*NAMES, "dog/empty.png", "dog/half.png"]
    assert [line["onepass"].get("response") for line in lines] == [*expected, None, None]
    assert result.returncode == 4 and "dog/half.png is refused" in result.stderr and "left out 1 files" in result.stderr


def test_folders_as_labels(model, folder, expected):
    result = run("eval", model, "--questions", folder.parent / "q.json", folder, "--label", "folder", "--json")
    right = [response["answers"]["q1"]["choice"] == name[:3] for response, name in zip(expected, NAMES, strict=True)]
    assert json.loads(result.stdout)["questions"]["q1"]["all"]["accuracy"] == pytest.approx(sum(right) / 3)


def test_a_column_of_paths(model, folder, expected):
    table = write(folder.parent / "list.csv", f"id,photo\n1,photos/{NAMES[2]}\n2,{folder / NAMES[0]}\n3,gone.png\n")
    result = run(
        "batch", model, "--questions", folder.parent / "q.json", table, "--image-column", "photo", "--format", "csv"
    )
    rows = read_csv(result.stdout)
    tops = [max(expected[index]["answers"]["q1"]["probabilities"].values()) for index in (2, 0)]
    assert [float(row["q1.probability"]) for row in rows[:2]] == tops and "gone.png" in rows[2]["onepass.error"]


def test_a_model_without_eyes_stops_at_once(checkpoint, folder):
    result = run("batch", checkpoint("laya"), "--questions", folder.parent / "q.json", folder)
    assert result.returncode == 2 and "reads only text" in result.stderr and not result.stdout


def test_ask_and_mcp(model, folder, expected):
    asked = run("ask", model, "--image", folder / NAMES[1], "--choice", "What is it?", "--options", "cat,dog")
    assert json.loads(asked.stdout) == expected[1]
    arguments = {"state": "", "questions": QUESTIONS, "images": [str(folder / NAMES[2])]}
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "decide", "arguments": arguments}}
    reply = json.loads(talk_mcp(model, input=json.dumps(call), replies=1).stdout)
    assert reply["result"]["structuredContent"] == expected[2]

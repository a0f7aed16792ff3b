"""No command overwrites or deletes a file that it was not asked to write."""

import json
import os
import shutil
import subprocess

import pytest
from harness import BINARY
from mock_server import mock_server
from tables import as_csv, read_csv, write

QUESTIONS = {"q": {"type": "noul", "instructions": "Is it?"}}
ROWS = [["text", "label", "image"], *([f"row {i}", ["no", "yes"][i % 2], "photos/a.png"] for i in range(60))]


@pytest.fixture(scope="module")
def url():
    def respond(request, _):
        return 200, {"model": "mock", "answers": {"q": {"type": "noul", "noul": 0.3 + len(request["state"]) % 9 / 20}}}

    with mock_server(respond) as address:
        yield address


@pytest.fixture
def shell(url, tmp_path):
    """Runs a command line in a folder of inputs, with `batch` and `score` (eval) set up for them."""
    write(tmp_path / "in.csv", as_csv(ROWS))
    write(tmp_path / "q.json", json.dumps(QUESTIONS))
    write(tmp_path / "fit.json", "{}")
    write(tmp_path / "requests.jsonl", json.dumps({"state": "a", "questions": QUESTIONS}) + "\n")
    (tmp_path / "photos").mkdir()
    write(tmp_path / "photos" / "a.png", b"\x89PNG")
    (tmp_path / "soft.csv").symlink_to("in.csv")
    (tmp_path / "hard.csv").hardlink_to(tmp_path / "in.csv")
    (tmp_path / "here").symlink_to(".")
    (tmp_path / "dangling.csv").symlink_to("photos/../new.json")
    functions = """
        batch() { "$ONEPASS" batch --url "$URL" --questions q.json "$@"; }
        score() { "$ONEPASS" eval --url "$URL" --questions q.json --label label "$@"; }
    """

    def run_line(line):
        env = {**os.environ, "ONEPASS": str(BINARY), "URL": url}
        command = ["bash", "-c", functions + line]
        return subprocess.run(command, cwd=tmp_path, env=env, input="", capture_output=True, text=True, timeout=60)

    return run_line


def contents(folder):
    paths = [*folder.iterdir(), *(folder / "photos").iterdir()]
    return {path: path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes() for path in paths}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("batch - -o in.csv --overwrite < in.csv", "is an input"),
        ("batch /dev/stdin -o in.csv --overwrite < hard.csv", "is an input"),
        ("batch in.csv -o soft.csv --overwrite", "is an input"),
        ("batch in.csv -o hard.csv --overwrite", "is an input"),
        ("batch in.csv -o here/photos/../in.csv --overwrite", "is an input"),
        ("batch in.csv >> in.csv", "is an input"),
        ("batch in.csv -o q.json --format jsonl --overwrite", "is an input"),
        ("batch in.csv --questions - -o q.json --format jsonl --overwrite < q.json", "is an input"),
        ("batch in.csv --image-column image -o photos/a.png --format csv --overwrite", "is an input"),
        ("batch photos -o photos/a.png --format csv --overwrite", "is an input"),
        (
            '"$ONEPASS" batch ./m in.csv --questions q.json --calibration fit.json -o ./fit.json --format csv',
            "an input",
        ),
        ("batch in.csv -o fit.json --format csv --overwrite >> fit.json", "the same file"),
        ("score - --report in.csv < in.csv", "is an input"),
        ("score in.csv --fit ./q.json", "is an input"),
        ("score in.csv --image-column image --report photos/a.png", "is an input"),
        ("score in.csv --fit fit.json --report ./fit.json", "the same file"),
        ("score in.csv --fit new.json --report here/new.json", "the same file"),
        ("score in.csv --fit new.json --report dangling.csv", "the same file"),
        ("score in.csv --fit fit.json >> fit.json", "the same file"),
        ("score in.csv --report /dev/stdout >> fit.json", "the same file"),
        (
            '"$ONEPASS" eval ./m in.csv --questions q.json --label label --calibration fit.json --report ./fit.json',
            "input",
        ),
        ('"$ONEPASS" bench "$URL" --requests requests.jsonl --samples ./requests.jsonl', "is an input"),
    ],
)
def test_an_output_that_is_another_file_of_the_run_is_refused(shell, tmp_path, line, message):
    before = contents(tmp_path)
    result = shell(line)
    assert result.returncode == 2 and message in result.stderr and contents(tmp_path) == before


@pytest.mark.parametrize(
    ("name", "command", "file"),
    [
        ("laya", "eval --label label --fit", "rl_agent_config.json"),
        ("laya", "eval --label label --report", "multilingual/tokenizer/tokenizer.json"),
        ("laya", "batch --format jsonl --overwrite -o", "model.safetensors"),
        ("vela-0.3b", "eval --label label --fit", "calibration.json"),
        ("kev-0.8b", "batch --format csv --overwrite -o", "head.pt"),
        ("kev-0.8b", "eval --label label --fit", "base/config.json"),
        ("kev-0.8b", "batch >>", "adapter_model.safetensors"),
    ],
)
def test_an_output_that_is_a_file_of_the_model_is_refused(shell, checkpoint, tmp_path, name, command, file):
    model = shutil.copytree(checkpoint(name), tmp_path / "model")
    if name == "laya":
        shutil.copytree(checkpoint(name), model / "multilingual")
    before = {path: path.read_bytes() for path in model.rglob("*") if path.is_file()}
    result = shell(f'"$ONEPASS" {command} here/model/{file} ./model in.csv --questions q.json')
    assert result.returncode == 2 and "is an input" in result.stderr
    assert {path: path.read_bytes() for path in model.rglob("*") if path.is_file()} == before
    assert shell(f'"$ONEPASS" {command} model/new.txt ./model in.csv --questions q.json').returncode == 0


def test_a_filter_does_not_append_to_its_input(shell, checkpoint, tmp_path):
    before = contents(tmp_path)
    result = shell(f'"$ONEPASS" tokenize {checkpoint("laya")} < requests.jsonl >> requests.jsonl')
    assert result.returncode == 2 and "is an input" in result.stderr and contents(tmp_path) == before


def test_a_file_in_the_records_place_is_kept(shell, tmp_path):
    write(tmp_path / "out.csv.onepass", as_csv(ROWS))
    before = contents(tmp_path)
    for line, message in [("batch in.csv", "is not the record"), ("batch out.csv.onepass", "is an input")]:
        result = shell(f"{line} -o out.csv --overwrite")
        assert result.returncode == 2 and message in result.stderr and contents(tmp_path) == before


def test_only_the_named_files_are_written(shell, tmp_path):
    for name in ("out.csv", "out.csv.onepass", "new.json", "page.html"):
        write(tmp_path / f"{name}.part", "mine")
    before = contents(tmp_path)
    assert shell("batch in.csv -o out.csv && score in.csv --fit new.json --report page.html").returncode == 0
    after = contents(tmp_path)
    assert before.items() <= after.items()
    assert {path.name for path in after.keys() - before} == {"out.csv", "out.csv.onepass", "new.json", "page.html"}


def test_a_replaced_file_stays_private(shell, tmp_path):
    (tmp_path / "fit.json").chmod(0o600)
    assert shell("score in.csv --fit fit.json").returncode == 0
    assert "fits" in (tmp_path / "fit.json").read_text() and (tmp_path / "fit.json").stat().st_mode & 0o777 == 0o600


def test_a_run_that_cannot_start_keeps_the_link_that_it_would_write_through(shell, tmp_path):
    assert shell('"$ONEPASS" batch ./photos in.csv --questions q.json -o dangling.csv').returncode == 1
    assert (tmp_path / "dangling.csv").is_symlink()


def test_pipes_and_devices_may_be_shared(shell):
    assert shell("score in.csv --fit /dev/null --report /dev/null > /dev/null").returncode == 0
    assert "<html" in shell("score in.csv --report /dev/stdout").stdout
    assert shell("batch in.csv > log 2>&1").returncode == 0


@pytest.mark.parametrize("closing", ["2>&-", ">&- 2>&-", "<&- 2>&-", "<&- >&- 2>&-"])
def test_no_message_lands_in_the_output_when_streams_are_closed(shell, tmp_path, closing):
    assert shell(f"batch in.csv -o out.csv {closing}").returncode == 0
    assert [row["text"] for row in read_csv((tmp_path / "out.csv").read_text())] == [row[0] for row in ROWS[1:]]


def test_a_closed_stream_that_is_needed_fails_the_run(shell):
    for line, message in [("cat in.csv | batch - >&-", "cannot write"), ("score in.csv >&-", "cannot write")]:
        result = shell(line)
        assert result.returncode == 1 and message in result.stderr
    assert shell("batch - <&-").returncode == 1

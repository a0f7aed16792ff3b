"""Choosing devices, and what users see when one fails. Faults come from tests/gpu/faulty_module.c."""

import json
import shutil

import pytest
from comparisons import DEVICES
from harness import BINARY, MODULE, run, serve
from references.samples import varied_requests, without_nouls

REQUEST = {"state": "the order is late", "questions": {"q": {"type": "choice", "criteria": ["order", "card"]}}}


@pytest.fixture(params=["stand-in", pytest.param("real", marks=pytest.mark.gpu)])
def device(request):
    return {"FAULTY_REAL": str(BINARY.parent / MODULE)} if request.param == "real" else {}


def ask(folder, *flags, **options):
    return run("ask", folder, *flags, input=json.dumps(REQUEST), **options)


def test_auto_takes_the_cpu_without_a_module_and_says_why(lone_binary, checkpoint):
    result = ask(checkpoint("laya"), binary=lone_binary)
    assert result.returncode == 0
    assert "using cpu" in result.stderr and f"there is no {MODULE}" in result.stderr
    result = ask(checkpoint("laya"), "--device", "cuda", binary=lone_binary)
    assert result.returncode == 1 and f"there is no {MODULE}" in result.stderr


def test_auto_takes_a_gpu_that_is_there(faulty_binary, device, checkpoint):
    result = ask(checkpoint("laya"), binary=faulty_binary, env=device)
    assert result.returncode == 0 and "since the CUDA module and a GPU are there" in result.stderr


@pytest.mark.parametrize("model", ["laya", "modernbert-base", "decider-2b", "jev-27b-vl"])
def test_gemms_and_their_buffers_agree_on_the_operand_type(model, faulty_binary, checkpoint):
    result = ask(checkpoint(model), "--device", "cuda", binary=faulty_binary)
    assert result.returncode == 0, result.stderr


def test_a_stale_module_is_refused_by_name(faulty_binary, checkpoint):
    result = ask(checkpoint("laya"), "--device", "cuda", binary=faulty_binary, env={"FAULTY_ABI": "999"})
    assert result.returncode == 1 and f"{MODULE} has ABI 999" in result.stderr


def test_a_file_that_is_no_module_is_refused(lone_binary, tmp_path, checkpoint):
    (tmp_path / MODULE).write_text("not a library")
    result = ask(checkpoint("laya"), binary=lone_binary)
    assert result.returncode == 0 and "the CUDA module does not load" in result.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--device", "tpu"], 'unknown device "tpu"'),
        (["--device", "cpu,"], 'unknown device ""'),
        (["--device", "cuda:x"], 'unknown device "cuda:x"'),
        (["--device", ",".join(["cpu"] * 17)], "more than 16 devices"),
        (["--precision", "int3"], 'unknown precision "int3"'),
        (["--isa", "mmx"], "mmx"),
        (["--threads", "5000"], "over the limit of 1024"),
        (["--max-len", "300000"], "over the limit of 262144"),
    ],
)
def test_bad_options_are_refused_before_any_download(flags, message):
    result = ask("laya", *flags, env={"HF_HUB_OFFLINE": "1"})
    assert result.returncode == 2 and message in result.stderr


def test_too_little_memory_is_refused_with_both_figures(faulty_binary, device, checkpoint):
    result = ask(checkpoint("laya"), binary=faulty_binary, env={**device, "FAULTY_FREE": str(3 << 20)})
    assert result.returncode == 1
    assert "MiB of memory are needed" in result.stderr and "and 3 MiB are free" in result.stderr


def test_a_passing_fault_fails_one_batch(faulty_binary, device, checkpoint):
    with serve(checkpoint("laya"), binary=faulty_binary, env={**device, "FAULTY_PLAN": ".r"}) as server:
        before, failed, after = (server.post(REQUEST) for _ in range(3))
        assert before[0] == 200 and after == before
        assert failed[0] == 500 and json.loads(failed[1])["detail"]["message"].startswith("cuda:0: ")
        assert server.send("GET", "/ready")[0] == 200


def test_a_lost_device_answers_503_and_exits(faulty_binary, device, checkpoint):
    with serve(checkpoint("laya"), binary=faulty_binary, env={**device, "FAULTY_PLAN": ".l"}, exit_code=1) as server:
        assert server.post(REQUEST)[0] == 200
        status, body = server.post(REQUEST)
        assert status == 503 and json.loads(body)["detail"]["error_type"] == "unavailable"
        assert server.process.wait(timeout=60) == 1
        assert "cuda:0: " in server.log()


ON_CPU = [["--device", "cpu", "--threads", "2"], ["--device", "cpu", "--threads", "1"], ["--device", "cpu,cpu"]]


@pytest.mark.parametrize("model", ["laya", "modernbert-base"])
@pytest.mark.parametrize(
    "servers",
    [
        pytest.param(ON_CPU, id="cpu"),
        pytest.param([[*flags, "--precision", "f32"] for flags in ON_CPU], id="cpu f32"),
        pytest.param([["--device", "cuda"], ["--device", "cuda:0,cuda:0"]], id="cuda", marks=pytest.mark.gpu),
    ],
)
@pytest.mark.heavy
def test_the_same_request_gives_the_same_bytes(model, servers, checkpoint):
    requests = without_nouls(varied_requests(32, seed=5))
    with serve(checkpoint(model), *servers[0]) as server:
        alone = [server.post(request) for request in requests]
    assert {status for status, _ in alone} == {200} and len({body for _, body in alone}) == 32
    for flags in servers:
        with serve(checkpoint(model), *flags) as server:
            assert server.post_together(requests) == alone, flags
            assert server.post_together(requests[::-1]) == alone[::-1], flags


@pytest.mark.parametrize("device_name", DEVICES)
def test_a_request_that_yields_nan_fails_alone(device_name, checkpoint, tmp_path):
    from safetensors.numpy import load_file, save_file

    folder = shutil.copytree(checkpoint("modernbert-base"), tmp_path / "model")
    poisoned = json.loads(run("tokenize", folder, input='"|||PHONE_NUMBER|||"').stdout)
    assert len(poisoned) == 1
    tensors = load_file(folder / "model.safetensors")
    tensors["model.embeddings.tok_embeddings.weight"][poisoned] = 3e38  # finite, but its norm is not
    save_file(tensors, folder / "model.safetensors")

    requests = without_nouls(varied_requests(24, seed=6))
    for index in range(0, len(requests), 3):
        requests[index] = requests[index] | {"state": "call |||PHONE_NUMBER||| now"}
    with serve(folder, "--device", device_name) as server:
        alone = [server.post(request) for request in requests]
        assert [status for status, _ in alone] == [500, 200, 200] * 8
        assert b"not finite" in alone[0][1]
        for _ in range(3):
            assert server.post_together(requests) == alone


@pytest.mark.heavy
def test_doctor_checks_the_cpu_and_names_the_module(lone_binary):
    result = run("doctor", binary=lone_binary)
    assert result.returncode == 0
    assert "checks passed" in result.stdout and "FAILED" not in result.stdout
    assert f"Module    none: there is no {MODULE}" in result.stdout
    assert run("doctor", "--device", "cuda", binary=lone_binary).returncode == 1

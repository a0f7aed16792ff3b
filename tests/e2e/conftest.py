"""The checkpoints and fixtures that several test files share, and the skipping of tests that need a GPU."""

import functools
import hashlib
import json
import select
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock
from harness import BINARY, EMULATED, HAS_ASAN, MODULE, ROOT, run
from hub_user import MODERNBERT_REPOSITORY, MODERNBERT_REVISION, NEEDED
from mock_server import mock_server

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "12fd25f77366fa6b3b4b768ec3050bf629380bac"


def pytest_addoption(parser):
    parser.addoption("--all-references", action="store_true", help="compare all 200 requests on real weights (minutes)")


@functools.cache
def examine_gpus(config):
    """The outcome of `onepass doctor`. It checks every kernel, which is slow, so xdist's workers share one run."""
    examine = functools.partial(run, "doctor", "--device", "cuda")
    if not hasattr(config, "workerinput"):
        return examine()
    path = Path(config.option.basetemp).parent / "doctor.json"
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            path.write_text(json.dumps(vars(examine()), default=str))
        return subprocess.CompletedProcess(**json.loads(path.read_text()))


def why_no_gpu(config):
    lines = examine_gpus(config).stdout.splitlines()
    return next((line.partition("none: ")[2] for line in lines if "none: " in line), None)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not EMULATED and why_no_gpu(item.config):
        pytest.skip(f"needs a GPU: {why_no_gpu(item.config)}")


@pytest.fixture
def doctor(pytestconfig):
    """doctor() is the outcome of `onepass doctor --device cuda`."""
    return functools.partial(examine_gpus, pytestconfig)


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory, pytestconfig):
    """checkpoint(NAME, *FLAGS) is the folder that tools/make_checkpoint.py writes. Copy it before changing it."""
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if hasattr(pytestconfig, "workerinput") else own  # xdist's workers write each one only once

    @functools.cache
    def make(name, *flags):
        if EMULATED and "--real-size" in flags:
            pytest.skip("real sizes need a real GPU")
        home = shared / f"checkpoint-{hashlib.sha256(repr((name, flags)).encode()).hexdigest()[:8]}"
        with FileLock(home.with_suffix(".lock")):
            if not (home / name).exists():
                command = [sys.executable, ROOT / "tools" / "make_checkpoint.py", name, home / "partial", *flags]
                subprocess.run(command, check=True)
                (home / "partial").rename(home / name)
        return home / name

    return make


@pytest.fixture(scope="module")
def echo(tmp_path_factory):
    """echo(*ARGUMENTS) runs batch through a server that returns each state. `memory` caps the command's, in bytes."""
    questions = tmp_path_factory.mktemp("echo") / "q.json"
    questions.write_text(json.dumps({"q": {"type": "noul", "instructions": "Is it?"}}))

    def respond(request, _):
        return 200, {"model": "echo", "answers": {"q": {"type": "noul", "noul": 0.75}}, "state": request["state"]}

    def run_command(*arguments, command="batch", memory=None):
        arguments = (command, "--url", url, "--questions", questions, *arguments)
        if memory and not HAS_ASAN:  # its shadow memory fits no cap
            return run(f"--data={memory}", BINARY, *arguments, binary="prlimit")
        return run(*arguments)

    with mock_server(respond) as url:
        yield run_command


@pytest.fixture
def unfetched_url():
    """The URL of an image at a port of ours. The test fails if anything connects to it."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/a.png"
        assert not select.select([listener], [], [], 0)[0]


@pytest.fixture
def is_thorough(pytestconfig):
    return pytestconfig.getoption("--all-references")


@pytest.fixture
def lone_binary(tmp_path):
    return shutil.copy(BINARY, tmp_path)


@pytest.fixture
def faulty_binary(lone_binary, tmp_path):
    shutil.copy(BINARY.parent / "tests" / "libfaulty_module.so", tmp_path / MODULE)
    return lone_binary


@pytest.fixture(scope="session")
def real_modernbert():
    """The real ModernBERT-base, from the standard cache or the hub."""
    if EMULATED:
        pytest.skip("real sizes need a real GPU")
    from huggingface_hub import constants, errors, hf_hub_download

    try:
        paths = [hf_hub_download(MODERNBERT_REPOSITORY, name, revision=MODERNBERT_REVISION) for name in sorted(NEEDED)]
    except errors.LocalEntryNotFoundError:
        if constants.HF_HUB_OFFLINE:
            pytest.skip("the real ModernBERT-base is not in the cache, and HF_HUB_OFFLINE is set")
        raise
    return Path(paths[0]).parent


@pytest.fixture(scope="session")
def smollm2():
    """The trained SmolLM2, from the standard cache or the hub."""
    if EMULATED:
        pytest.skip("real sizes need a real GPU")
    from huggingface_hub import hf_hub_download

    names = ["config.json", "model.safetensors", "special_tokens_map.json", "tokenizer.json", "tokenizer_config.json"]
    return Path([hf_hub_download(SMOLLM2[0], name, revision=SMOLLM2[1]) for name in names][0]).parent

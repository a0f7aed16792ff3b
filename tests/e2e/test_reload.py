"""SIGHUP: new weights and calibrations without a restart, and what a failed reload keeps."""

import contextlib
import json
import os
import pty
import re
import select
import shutil
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import BINARY, HAS_ASAN, limit_memory, run, serve
from hub_user import MODEL, hub_environment, read_folder
from mock_hub import MockHub
from raw_http import BODY, REQUEST, Client, post


def point(link, target):
    """Changes a link in one step, as a deployment would."""
    link.with_name("next").symlink_to(target)
    link.with_name("next").replace(link)
    return link


def write_calibration(path, temperature, fingerprint=""):
    fits = {"leak": {"temperature": temperature, "biases": [0, 0]}}
    file = {"format": "onepass-calibration", "version": 1, "model": "live", "fingerprint": fingerprint}
    path.write_text(json.dumps(file | {"questions": REQUEST["questions"], "fits": fits}))
    return path


def answer(server):
    """The weights, the setup and the response."""
    status, headers, body = server.send("POST", "/v1/systemone", BODY)
    assert status == 200, body
    return headers["x-onepass-fingerprint"], headers["x-onepass-setup"], body


def asked_alone(*arguments):
    return run("ask", *arguments, input=BODY.decode()).stdout.strip().encode()


@contextlib.contextmanager
def load(server, clients=4):
    """Yields the set of answers that clients get meanwhile. Any request that is not answered fails the test."""
    answers, done = set(), threading.Event()

    def client():
        with Client(server.port) as connection:
            while not done.is_set():
                response = connection.exchange(post(BODY))
                assert response.status == 200, response.body
                answers.add(
                    (response.headers["x-onepass-fingerprint"], response.headers["x-onepass-setup"], response.body)
                )

    with ThreadPoolExecutor(clients) as pool:
        futures = [pool.submit(client) for _ in range(clients)]
        try:
            yield answers
        finally:
            done.set()
        for future in futures:
            future.result()


@pytest.mark.parametrize("device", ["cpu", pytest.param("auto", marks=pytest.mark.gpu)])
def test_reloads_under_load_switch_the_weights_and_lose_no_request(checkpoint, tmp_path, device):
    folders = [checkpoint("laya"), checkpoint("decider-2b")]
    live, flags = point(tmp_path / "live", folders[0]), ["--device", device, "--threads", 1]
    expected = [asked_alone(f"live={folder}", *flags) for folder in folders]
    with serve(live, *flags) as server:
        seen = {answer(server)}
        with load(server) as answers:
            for turn in (1, 0, 1, 0):
                point(live, folders[turn])
                assert server.reload(), server.log()
                current = answer(server)
                assert current[2] == expected[turn]
                assert server.get("/v1/models")["models"][0]["fingerprint"] == current[0]
                seen.add(current)
        assert len(seen) == 2 and answers == seen
        assert server.metric("onepass_reloads_total") == 4 and server.metric('onepass_answers_total{model="live"}') > 5


def test_a_request_in_progress_ends_on_the_old_weights(checkpoint, tmp_path):
    questions = {f"q{i}": {"type": "noul", "instructions": f"{i}?"} for i in range(12)}
    slow = json.dumps({"state": "a " * 1500, "questions": questions}).encode()
    live = point(tmp_path / "live", checkpoint("laya"))
    with serve(live, "--max-len", 2000, "--threads", 1, "--deadline", 3600) as server, Client(server.port) as busy:
        old = answer(server)[0]
        busy.send(post(slow))
        busy.socket.shutdown(socket.SHUT_WR)
        select.select([busy.socket], [], [], 60)  # the first bytes go to a half-closed client once its work is accepted
        point(live, checkpoint("roberta-mnli"))
        assert server.reload() and answer(server)[0] != old
        response = busy.read()
        assert response.headers["x-onepass-fingerprint"] == old and len(json.loads(response.body)["answers"]) == 12


def test_calibrations_are_read_again_and_a_failed_reload_keeps_everything(checkpoint, tmp_path):
    live = shutil.copytree(checkpoint("laya"), tmp_path / "live")
    fit = write_calibration(tmp_path / "fit.json", 2)
    with serve(live, "--calibration", fit) as server:
        first = answer(server)
        write_calibration(fit, 5)
        assert server.reload()
        second = answer(server)
        assert second[0] == first[0] and second[1] != first[1]
        assert first[2] != second[2] == asked_alone(live, "--calibration", fit)
        weights = live / "model.safetensors"
        for damage, cause in [
            (lambda: fit.write_text("{"), "fit.json"),
            (lambda: write_calibration(fit, 9, "0" * 64), "other weights"),
            (lambda: (write_calibration(fit, 9), os.truncate(weights, 1000)), "model.safetensors"),
            (lambda: shutil.rmtree(live), "is not a folder"),
        ]:
            damage()
            assert not server.reload() and answer(server) == second
            server.wait_until(lambda cause=cause: re.search(f"the old models stay: .*{cause}", server.log()))
        shutil.copytree(checkpoint("laya"), live)
        assert server.reload() and answer(server)[2] == asked_alone(live, "--calibration", fit)


@pytest.mark.skipif(HAS_ASAN, reason="the sanitizer does not run under a memory cap")
def test_without_room_for_two_copies_the_weights_stay_and_the_calibrations_change(checkpoint, tmp_path):
    live, fit = point(tmp_path / "live", checkpoint("decider-2b")), write_calibration(tmp_path / "fit.json", 2)
    with serve(live, "--calibration", fit, "--cache-size", "1G", "--device", "cpu") as server:
        first = answer(server)
        limit_memory(server.process, 128 << 20)
        write_calibration(fit, 5, first[0])
        with load(server, 2) as answers:
            assert not server.reload()
        second = answer(server)
        assert first[2] != second[2] == asked_alone(live, "--calibration", fit, "--device", "cpu")
        assert first[1] != second[1] and answers <= {first, second}
        server.wait_until(lambda: "needs room for" in server.log() and "are in use" in server.log())
        write_calibration(fit, 9, "0" * 64)
        assert not server.reload() and answer(server) == second


def test_a_branch_is_followed_and_its_commit_is_told(checkpoint, tmp_path):
    files = read_folder(checkpoint("roberta-mnli"))
    with MockHub() as hub:
        commit = hub.publish(MODEL, files)
        with serve(f"live={MODEL}", env=hub_environment(tmp_path, hub.front.url)) as server:
            for _ in range(2):
                headers = server.send("POST", "/v1/systemone", BODY)[1]
                fingerprint = headers["x-onepass-fingerprint"]
                assert headers["x-onepass-revision"] == commit
                listed = server.get("/v1/models")["models"]
                assert {(model["revision"], model["fingerprint"]) for model in listed} == {(commit, fingerprint)}
                told = [
                    f"live: revision {commit}, fingerprint {fingerprint}",
                    f"revision={commit} fingerprint={fingerprint}",
                ]
                server.wait_until(lambda told=told: all(text in server.log() for text in told))
                commit = hub.publish(MODEL, files)
                assert server.reload()


def test_signals_during_a_reload(checkpoint, tmp_path):
    """The reload waits for a hub that does not answer."""
    with MockHub() as hub:
        hub.publish(MODEL, read_folder(checkpoint("roberta-mnli")))
        with serve(MODEL, env=hub_environment(tmp_path, hub.front.url)) as server:
            asked, released = threading.Semaphore(0), threading.Event()
            answer_at_once = hub.answer
            hub.answer = lambda *arguments: (asked.release(), released.wait(60), answer_at_once(*arguments))
            server.process.send_signal(signal.SIGHUP)
            assert asked.acquire(timeout=60)
            for _ in range(3):
                server.process.send_signal(signal.SIGHUP)
                assert server.ask(REQUEST) and server.send("GET", "/ready")[0] == 200
            released.set()
            server.wait_until(lambda: server.log().count("are freed") == 2)
            assert server.log().count("reloading") == 2
            released.clear()
            server.process.send_signal(signal.SIGHUP)
            server.wait_until(lambda: server.log().count("reloading") == 3)
            server.process.terminate()
            assert server.process.wait(timeout=20) == 0 and "stopped while loading" in server.log()
            hub.answer = lambda *arguments: None
            released.set()


def test_the_server_ends_with_its_terminal(checkpoint):
    screen, terminal = pty.openpty()
    command = [BINARY, "serve", checkpoint("laya"), "--port", "0"]
    with subprocess.Popen(command, stdin=terminal, stdout=terminal, stderr=terminal) as process:
        try:
            os.close(terminal)
            with open(screen, "rb", buffering=0) as shown:
                assert any(b"ready after" in line for line in shown)
                process.send_signal(signal.SIGHUP)
                assert any(b"are freed" in line for line in shown)
            process.send_signal(signal.SIGHUP)  # as the shell does
            assert process.wait(timeout=60) == 0
        finally:
            process.kill()

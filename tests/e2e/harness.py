"""Runs the built binary as a user would. ONEPASS_BINARY picks another build, such as a sanitized one."""

import contextlib
import http.client
import json
import os
import pty
import re
import resource
import signal
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("ONEPASS_BINARY", ROOT / "build" / "onepass")).resolve()
MODULE = "libonepass-cuda.so"
EMULATED = BINARY.parent.name == "emulated"  # its GPU is the emulator of tests/gpu/emulator
TORCH_GPU = "cpu" if EMULATED else "cuda"  # where the references of the GPU's tests run
HAS_ASAN = BINARY.exists() and b"__asan_init" in BINARY.read_bytes()


def run(*arguments, input="", env=None, timeout=300, binary=BINARY):
    result = subprocess.run(
        [binary, *map(str, arguments)],
        input=input,
        capture_output=True,
        encoding="utf-8",
        env={**os.environ, **(env or {})},
        timeout=timeout,
    )
    assert result.returncode >= 0 and "Sanitizer" not in result.stderr, result.stderr
    return result


def talk_mcp(*arguments, input, replies, env=None):
    """Runs `onepass mcp`, and keeps its input open until it has written that many lines."""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = [BINARY, "mcp", *map(str, arguments)]
    with subprocess.Popen(command, encoding="utf-8", env={**os.environ, **(env or {})}, **pipes) as process:
        with ThreadPoolExecutor(1) as writer:
            writer.submit(print, input, file=process.stdin, flush=True)
            lines = [process.stdout.readline() for _ in range(replies)]
        process.stdin.close()
        stdout, stderr = "".join(lines) + process.stdout.read(), process.stderr.read()
    assert process.returncode >= 0 and "Sanitizer" not in stderr, stderr
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


def resident_bytes(process):
    return int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) << 10


def limit_memory(process, more):
    """Lets a running process allocate this many bytes beyond what it has."""
    cap = (int(re.search(r"VmData:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) << 10) + more
    resource.prlimit(process.pid, resource.RLIMIT_DATA, (cap, cap))


def read_terminal(screen):
    """Yields what is written to a terminal, until its writer has gone."""
    with open(screen, "rb", buffering=0) as file, contextlib.suppress(OSError):
        yield from iter(lambda: file.read(65536), b"")


def ask_on_terminal(*arguments, stdin=None, **env):
    """Returns the exit code, and what was shown."""
    screen, terminal = pty.openpty()
    command = [BINARY, "ask", *map(str, arguments)]
    with subprocess.Popen(command, stdin=stdin or terminal, stdout=terminal, stderr=subprocess.PIPE, env=env) as ask:
        os.close(terminal)
        shown = b"".join(read_terminal(screen))
    return ask.returncode, shown.decode().replace("\r\n", "\n")


class Server:
    """`onepass serve` on a free loopback port."""

    def __init__(self, process, log):
        self.process = process
        self._log = log
        self.port = None

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def log(self):
        return Path(self._log.name).read_text(errors="replace")

    def send(self, method, path, body=None, headers=None):
        """Returns the status, the headers and the body's bytes."""
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=300)) as connection:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            return response.status, response.headers, response.read()

    def post(self, request):
        """Returns the status and the body's bytes."""
        status, _, body = self.send("POST", "/v1/systemone", json.dumps(request).encode())
        return status, body

    def post_together(self, requests):
        with ThreadPoolExecutor(len(requests)) as clients:
            return list(clients.map(self.post, requests))

    def ask(self, request):
        status, body = self.post(request)
        assert status == 200, body
        return json.loads(body)

    def get(self, path):
        status, _, body = self.send("GET", path)
        assert status == 200, body
        return json.loads(body)

    def cache_stats(self):
        return self.get("/v1/cache/stats")

    def metric(self, series, headers=None):
        """The value of one line of /metrics, or 0."""
        lines = self.send("GET", "/metrics", headers=headers)[2].decode().splitlines()
        return next((float(line.rpartition(" ")[2]) for line in lines if line.startswith(series + " ")), 0)

    def reload(self):
        """Sends SIGHUP, waits for the reload's end, and returns whether the models were replaced."""
        freed, failures = self.log().count("are freed"), self.metric("onepass_failed_reloads_total")
        self.process.send_signal(signal.SIGHUP)
        self.wait_until(
            lambda: self.log().count("are freed") > freed or self.metric("onepass_failed_reloads_total") > failures
        )
        return self.metric("onepass_failed_reloads_total") == failures

    def wait_until(self, condition, seconds=300):
        deadline = time.monotonic() + seconds
        while not condition():
            assert self.process.poll() is None and time.monotonic() < deadline, self.log()
            time.sleep(0.01)


@contextlib.contextmanager
def serve(*arguments, env=None, ready=True, exit_code=0, binary=BINARY):
    with tempfile.NamedTemporaryFile() as log:
        command = [binary, "serve", *(["--deadline", "3600"] if EMULATED else []), *map(str, arguments), "--port", "0"]
        process = subprocess.Popen(command, stdout=log, stderr=log, env={**os.environ, **(env or {})})
        server = Server(process, log)
        try:
            address = re.compile(r"http://127\.0\.0\.1:(\d+)\s")
            server.wait_until(lambda: address.search(server.log()))
            server.port = int(address.search(server.log())[1])
            if ready:
                server.wait_until(lambda: server.send("GET", "/ready")[0] == 200)
            yield server
            process.send_signal(signal.SIGTERM)
            assert process.wait(timeout=120) == exit_code, server.log()
        finally:
            process.kill()
            process.wait()

"""A Hugging Face hub on loopback, with the real one's redirects and headers, and faults that a test can plant."""

import hashlib
import json
import socket
import threading
from collections import defaultdict
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

TREE = "(tree)"  # in place of a file's name, for requests that list a repository


def is_lfs(name):
    return name.endswith(".safetensors")


def etag_of(name, data):
    if is_lfs(name):
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


@dataclass
class Seen:
    method: str
    path: str
    name: str
    range: str | None
    authorization: str | None


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def reply(self, status, headers=None, body=b"", stop_after=None):
        self.send_response(status)
        for key, value in {"Content-Length": len(body), **(headers or {})}.items():
            if value is not None:
                self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:stop_after])
        if stop_after is not None:
            self.close_connection = True

    def send_file(self, data, headers=None, stop_after=None):
        if "Range" not in self.headers:
            return self.reply(200, headers, data, stop_after)
        start = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-"))
        content_range = {"Content-Range": f"bytes {start}-{len(data) - 1}/{len(data)}"}
        return self.reply(206, {**(headers or {}), **content_range}, data[start:], stop_after)

    def do_GET(self):
        if self.path.startswith("/api/models/"):
            owner, model, route, revision, name = *urlsplit(self.path).path.split("/")[3:], TREE
        else:
            _, owner, model, route, revision, name = map(unquote, self.path.split("/", 5))
        server = self.server
        server.seen.append(Seen(self.command, self.path, name, self.headers["Range"], self.headers["Authorization"]))
        faults = server.faults[self.command, name]
        if faults:
            faults.pop(0)(self)
        else:
            server.hub.answer(self, f"{owner}/{model}", route, revision, name)

    do_HEAD = do_GET


class Host(ThreadingHTTPServer):
    """One port. `faults[method, name]` lists functions that each answer one request in the hub's place."""

    def __init__(self, hub, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.hub = hub
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.seen = []
        self.faults = defaultdict(list)
        self.stopping = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""

    def stop(self):
        self.stopping.set()
        self.shutdown()
        self.server_close()

    def gets(self, name):
        return [seen for seen in self.seen if seen.method == "GET" and seen.name == name]


class MockHub:
    """`front` is the hub and `storage` its CDN. A mirror serves every file itself, and its 404s say nothing."""

    def __init__(self, tls=None):
        self.revisions = {}  # (repository, branch or commit): commit
        self.files = {}  # commit: {name: bytes}
        self.is_mirror = False
        self.page_size = 1000  # entries of a listing
        self.token = None  # that a gated hub wants
        self.stale_token = None  # that is refused for every model
        self.front = Host(self, tls)
        self.storage = Host(self, tls)
        self._unheard = socket.socket()
        self._unheard.bind(("127.0.0.1", 0))
        self.dead_url = f"http://127.0.0.1:{self._unheard.getsockname()[1]}"  # ours, and nothing listens

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.front.stop()
        self.storage.stop()
        self._unheard.close()

    def publish(self, repository, files, branch="main", commit=None):
        commit = commit or hashlib.sha1(b"%d" % len(self.files)).hexdigest()
        self.files[commit] = files
        self.revisions[repository, branch] = self.revisions[repository, commit] = commit
        return commit

    def refusal(self, request, repository, revision, name):
        commit = self.revisions.get((repository, revision))
        if self.stale_token and request.headers["Authorization"] == f"Bearer {self.stale_token}":
            return 401, {"X-Error-Message": "Invalid credentials in Authorization header"}
        if not any(known == repository for known, _ in self.revisions):
            return 401, {"X-Error-Code": "RepoNotFound", "X-Error-Message": "Invalid username or password."}
        if self.token and request.server is self.front and request.headers["Authorization"] != f"Bearer {self.token}":
            return 401, {"X-Error-Code": "GatedRepo", "X-Error-Message": f"Access to {repository} is restricted."}
        if not commit:
            return 404, {"X-Error-Code": "RevisionNotFound", "X-Error-Message": f"Invalid rev id: {revision}"}
        if name != TREE and name not in self.files[commit]:
            return 404, {"X-Error-Code": "EntryNotFound", "X-Error-Message": "Entry not found", "X-Repo-Commit": commit}
        return None

    def send_tree(self, request, files):
        folders = {name.rpartition("/")[0] for name in files} - {""}
        entries = [{"type": "directory", "oid": "0" * 40, "size": 0, "path": name} for name in sorted(folders)]
        for name, data in sorted(files.items()):
            lfs = {"lfs": {"oid": etag_of(name, data), "size": len(data), "pointerSize": 134}} if is_lfs(name) else {}
            entries.append({"type": "file", "oid": etag_of("", data), "size": len(data), "path": name, **lfs})
        address = urlsplit(request.path)
        query = parse_qs(address.query)
        if query["recursive"] != ["true"]:
            entries = [entry for entry in entries if "/" not in entry["path"]]
        start = int(query.get("cursor", [0])[0])
        end = start + self.page_size
        link = f'<{self.front.url}{address.path}?recursive=true&cursor={end}>; rel="next"'
        request.reply(200, {"Link": link if end < len(entries) else None}, json.dumps(entries[start:end]).encode())

    def answer(self, request, repository, route, revision, name):
        if refusal := self.refusal(request, repository, revision, name):
            return request.reply(404) if self.is_mirror else request.reply(*refusal)
        commit = self.revisions[repository, revision]
        if name == TREE:
            return self.send_tree(request, self.files[commit])
        data = self.files[commit][name]
        etag = f'"{etag_of(name, data)}"'
        if route == "stored":
            return request.send_file(data, {"ETag": '"the-storage-has-its-own"'})
        if route == "cached" or self.is_mirror:
            return request.send_file(data, {"ETag": f"W/{etag}", "X-Repo-Commit": commit})
        headers = {"X-Repo-Commit": commit, "X-Linked-Etag": etag}
        if is_lfs(name):
            location = f"{self.storage.url}/{repository}/stored/{commit}/{quote(name)}"
            return request.reply(302, {**headers, "X-Linked-Size": len(data), "Location": location}, b"Found")
        return request.reply(307, {**headers, "Location": f"/{repository}/cached/{commit}/{quote(name)}"}, b"Moved")

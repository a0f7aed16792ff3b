"""onepass models and onepass rm, on a cache in huggingface_hub's layout, and where models' names may stand."""

import fcntl
import hashlib
import json
import os
import re

import pytest
from harness import ROOT, run
from hub_user import MODERNBERT_REPOSITORY, MODERNBERT_REVISION, read_folder
from huggingface_hub import scan_cache_dir
from huggingface_hub.utils._shared_blobs import publish_blob_to_shared_store, shared_store_blob_paths

COMMIT = "a" * 40


class Cache:
    def __init__(self, root):
        self.root = root

    def run(self, *arguments):
        return run(*arguments, env={"HF_HUB_CACHE": str(self.root), "HF_HUB_OFFLINE": "1"})

    def models(self, *flags):
        return {model["name"]: model for model in json.loads(self.run("models", "--json", *flags).stdout)["models"]}

    def folder(self, repository):
        return self.root / f"models--{repository.replace('/', '--')}"

    def add(self, repository, files, commit=COMMIT):
        folder = self.folder(repository)
        for name, data in {"refs/main": commit.encode(), **files}.items():
            path = folder / (name if name == "refs/main" else f"blobs/{hashlib.sha256(data).hexdigest()}")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
            if name != "refs/main":
                link = folder / "snapshots" / commit / name
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(os.path.relpath(path, link.parent))

    def share(self):
        """Has huggingface_hub move every blob into the shared store."""
        for blob in self.root.glob("models--*/blobs/*"):
            options = {"xet_hash": blob.name[::-1], "cache_dir": self.root, "expected_size": blob.stat().st_size}
            assert publish_blob_to_shared_store(blob_path=str(blob), **options)

    def files(self):
        scan = scan_cache_dir(self.root)
        assert not scan.warnings
        return {
            str(file.file_path.relative_to(revision.snapshot_path)): file.file_path.read_bytes()
            for repository in scan.repos
            for revision in repository.revisions
            for file in revision.files
        }


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path / "hub")


def test_every_known_model_has_a_size(cache):
    models = cache.models()
    assert models["modernbert-base"]["bytes"] == 599_000_000 and models["modernbert-base"]["licence"] == "Apache-2.0"
    assert models["cua-s1-4b"]["bytes"] > models["qwen3.5-4b"]["bytes"]
    assert all(model["bytes"] and not model["cached_bytes"] for model in models.values())
    assert "modernbert-base 599 MB - Apache-2.0 Stock" in " ".join(cache.run("models").stdout.split())
    assert cache.models("--cached") == {}


def test_cached_models_are_listed_and_removed(cache, checkpoint):
    files = {path.name: path.read_bytes() for path in checkpoint("modernbert-base").iterdir()}
    cache.add(MODERNBERT_REPOSITORY, files, MODERNBERT_REVISION)
    cache.add("someone/fine-tune", {name: data for name, data in files.items() if "safetensors" not in name})
    cache.add("someone/other-program", {"notes.txt": b"keep"})
    sizes = {repository.repo_id: repository.size_on_disk for repository in scan_cache_dir(cache.root).repos}
    assert {name: (model["ready"], model["cached_bytes"]) for name, model in cache.models("--cached").items()} == {
        "modernbert-base": (True, sizes[MODERNBERT_REPOSITORY] + len(COMMIT)),
        "someone/fine-tune": (False, sizes["someone/fine-tune"] + len(COMMIT)),
    }
    assert (
        "would remove" in cache.run("rm", "modernbert-base", "--dry-run").stdout and len(cache.models("--cached")) == 2
    )
    assert cache.run("rm", "modernbert-base", "someone/fine-tune").returncode == 0
    assert cache.files() == {"notes.txt": b"keep"}


def test_models_of_one_repository_go_one_by_one(cache):
    repository = cache.models()["laya"]["repository"]
    files = {"weights": b"english", "shared": b"both", "multilingual/weights": b"many", "multilingual/shared": b"both"}
    cache.add(repository, files)
    assert "not in the cache" in cache.run("rm", "laya-typed-decisions").stderr
    result = cache.run("rm", "laya")
    assert (
        result.stdout == "removed laya: 7 B\n" and "laya-multilingual, of the same repository, stays" in result.stderr
    )
    assert cache.files() == {"multilingual/weights": b"many", "multilingual/shared": b"both"}
    assert cache.run("rm", "laya-multilingual").returncode == 0 and not cache.folder(repository).exists()


def test_models_at_two_revisions_go_one_by_one(cache):
    repository = cache.models()["decider-2b"]["repository"]
    assert cache.models()["decider-2b-v12"]["repository"] == repository
    cache.add(repository, {"old": b"v11", "shared": b"both"}, "533964dae8be954c5b5e19fa4948e48408094c1e")
    cache.add(repository, {"new": b"v12", "shared": b"both"})
    assert cache.run("rm", "decider-2b-v12").stdout == "removed decider-2b-v12: 3 B\n"
    assert cache.files() == {"old": b"v11", "shared": b"both"} and list(cache.models("--cached")) == ["decider-2b"]


def test_a_file_of_the_shared_store_is_counted_and_goes_with_its_last_link(cache, checkpoint):
    files = read_folder(checkpoint("laya"))
    cache.add("a/first", files | {"own": b"x" * 60})
    cache.add("a/second", files)
    before = cache.models("--cached")
    cache.share()
    assert cache.models("--cached") == before and before["a/first"]["ready"]
    stored = shared_store_blob_paths(cache.root)
    assert cache.run("rm", "a/first", "--dry-run").stdout == "would remove a/first: 100 B\n"
    assert shared_store_blob_paths(cache.root) == stored
    result = cache.run("rm", "a/first")
    assert result.stdout == "removed a/first: 100 B\n" and "stay in the cache's shared store" in result.stderr
    assert len(shared_store_blob_paths(cache.root)) == len(stored) - 1 and cache.files() == files
    assert "shared store" not in cache.run("rm", "a/second").stderr
    assert not shared_store_blob_paths(cache.root) and not list(cache.root.rglob("*.refs"))


@pytest.mark.parametrize("lost", ["*/*.refs", ".huggingface-shared-blobs"])
def test_a_shared_file_whose_links_are_unknown_stays(cache, lost):
    cache.add("a/b", {"file": b"data"})
    cache.share()
    (blob,) = shared_store_blob_paths(cache.root)
    next((cache.root / "blobs").glob(lost)).unlink()
    assert cache.run("rm", "a/b").returncode == 0 and blob.read_bytes() == b"data"


def test_nothing_outside_the_cache_is_removed(cache, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "file").write_text("keep")
    cache.add("a/b", {"file": b"data"})
    (cache.folder("a/b") / "snapshots" / COMMIT / "link").symlink_to(tmp_path / "mine")
    for name in [tmp_path / "mine", "../mine", "a/..", "a/b@main", ""]:
        assert cache.run("rm", name).returncode == 2
    assert cache.run("rm", "a/b").returncode == 0 and (tmp_path / "mine" / "file").read_text() == "keep"


def test_a_download_in_progress_is_left_alone(cache):
    cache.add("a/b", {"file": b"data"})
    (cache.root / ".locks" / "models--a--b").mkdir(parents=True)
    with open(cache.root / ".locks" / "models--a--b" / "etag.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "is downloading" in cache.run("rm", "a/b").stderr
    assert cache.files() == {"file": b"data"}


def test_only_families_name_the_models():
    """The LFM2 network has its own name."""
    names = re.compile(r"(?<![a-z0-9])(open.?jev|jemm|valen|kev|omnijev|d3|vela|lfm2\.5)(?![a-z0-9])", re.IGNORECASE)
    paths = [path for folder in ("src", "include") for path in (ROOT / folder).rglob("*") if path.is_file()]
    naming = {path for path in paths if names.search(f"{path.relative_to(ROOT)}\n{path.read_text(errors='replace')}")}
    assert naming and [path for path in naming if ROOT / "src" / "models" not in path.parents] == []


def test_the_table_of_models_has_every_short_name(cache):
    names = cache.models()
    table = (ROOT / "docs" / "models" / "README.md").read_text()
    assert len(names) > 20 and [name for name in names if f"`{name}`" not in table] == []

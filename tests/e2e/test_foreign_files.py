"""Other authors' checkpoints are refused by the names of their files: in folders, on the hub, and offline."""

import json
import shutil

import huggingface_hub
import pytest
from family_tools import edited, one_question
from harness import run, serve, talk_mcp
from hub_user import MODEL, MODERNBERT_REPOSITORY, MODERNBERT_REVISION, User, cache_as, read_folder
from mock_hub import TREE, MockHub

QWEN = "qwen3.5-0.8b"
BERT = "modernbert-base"
REQUEST = one_question("Pump 4 is leaking.", criteria=["yes", "no"])
OFFLINE = {"HF_HUB_OFFLINE": "1"}


def with_files(folder, target, *names):
    """A copy of a checkpoint, with further files."""
    shutil.copytree(folder, target, dirs_exist_ok=True)
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (target / name).write_text("{}")
    return target


def rows(model, *flags, env=None):
    return run("inspect", model, "--rows", *flags, input=json.dumps(REQUEST), env=env)


def refusal(model, *flags, env=None):
    result = rows(model, *flags, env=env)
    assert result.returncode == 1 and not result.stdout, result.stderr
    return result.stderr


@pytest.fixture
def hub():
    with MockHub() as mock:
        yield mock


@pytest.fixture
def user(tmp_path, hub, checkpoint):
    return User(tmp_path / "home", hub, read_folder(checkpoint(BERT)))


# Folders


@pytest.mark.parametrize(
    ("base", "names"),
    [
        (QWEN, ["joint_head.safetensors", "other_head_config.json", "joint_schema_model.py"]),
        (QWEN, ["head.safetensors", "judge_config.json"]),  # JEV-9B
        (QWEN, ["serve_config.json"]),  # H2O-Lightning
        (QWEN, ["decision_config.json"]),  # StartLux
        (QWEN, ["jevk5_config.json"]),
        (QWEN, ["inference.py"]),
        (QWEN, ["engine.safetensors", "heads/choice/model.safetensors", "package/model.py"]),
        (QWEN, ["adapter_config.json", "adapter_model.safetensors"]),
        (BERT, ["head.safetensors"]),  # DecisionTune
        (BERT, ["option_marker.pt", "marker_calibration.json"]),
        (BERT, ["model_head.pkl", "Decision_Head.onnx"]),
        ("lfm2.5-350m", ["modeling_d1.py"]),
        ("decider-2b", ["joint_head.safetensors"]),
        ("jev-27b-vl", ["head.safetensors", "judge_config.json"]),
        ("laya", ["decision.json"]),
    ],
)
def test_unread_files_are_named_and_zero_shot_overrides(checkpoint, tmp_path, base, names):
    folder = with_files(checkpoint(base), tmp_path / "model", *names)
    message = refusal(folder)
    assert all(name in message for name in names) and "--zero-shot" in message, message
    assert rows(folder, "--zero-shot").stdout == rows(checkpoint(base)).stdout != ""


@pytest.mark.parametrize(
    ("base", "names"),
    [
        (BERT, ".gitattributes README.md pytorch_model.bin special_tokens_map.json onnx/model.onnx onnx/model_q4.onnx"),
        (
            QWEN,
            "LICENSE chat_template.jinja merges.txt vocab.json video_preprocessor_config.json generation_config.json "
            "configuration.json .eval_results/a.yaml .cache/huggingface/download/x.py model-Q4_K_M.gguf",
        ),
        (QWEN, "training_args.bin trainer_state.json eval_results.json checkpoint-5/optimizer.pt fit.json q.json"),
        ("decider-2b", "decider/serve.py eval_results.json generation_config.json"),
        ("d3", "MODEL_MANIFEST.json modeling_d3.py"),
        ("kev-0.8b", "training_config.json provenance.json"),
        ("jev-27b-vl", "serve_decide.py"),
    ],
)
def test_the_usual_companions_are_no_obstacle(checkpoint, tmp_path, base, names):
    folder = with_files(checkpoint(base), tmp_path / "model", *names.split())
    (folder / "loop").symlink_to(".")
    result = rows(folder)
    assert (result.returncode, result.stderr) == (0, "")


def test_a_long_list_of_files_is_counted(checkpoint, tmp_path):
    folder = with_files(checkpoint(BERT), tmp_path / "model", "z.pt", *(f"{index}.py" for index in range(20)))
    assert "holds z.pt (weights), 0.py (code), " in refusal(folder) and " and 15 more" in refusal(folder)


@pytest.mark.parametrize("format_id", [None, "other-readout-v1"])
def test_d3s_file_names_do_not_make_a_d3(checkpoint, tmp_path, format_id):
    folder = edited(checkpoint("d3"), tmp_path / "pplx", {"decision_config.json": {"format_id": format_id}})
    assert "readout.safetensors (weights), decision_config.json (a config)" in refusal(folder)
    assert "stock chat model" in run("inspect", folder, "--zero-shot").stdout


def test_an_adapter_with_a_temperature_is_no_jemm(checkpoint, tmp_path):
    changes = {"decision_config.json": {"mm_temperature": ..., "threshold": ...}}
    message = refusal(edited(checkpoint("jemm"), tmp_path / "other", changes))
    assert "bare adapter" in message and "decision_config.json" in message


def test_every_command_refuses_and_takes_the_flag(checkpoint, tmp_path):
    folder = with_files(checkpoint(BERT), tmp_path / "model", "head.safetensors")
    (tmp_path / "q.json").write_text(json.dumps(REQUEST["questions"]))
    (tmp_path / "t.csv").write_text("text,q\nIt leaks.,yes\nIt holds.,no\n")
    table = [tmp_path / "t.csv", "--questions", tmp_path / "q.json", "--column", "text"]
    for command, arguments, sent in [
        ("ask", [], json.dumps(REQUEST)),
        ("batch", table, ""),
        ("eval", [*table, "--label", "q"], ""),
        ("inspect", [], ""),
        (
            "mcp",
            [],
            json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "list_models"}}) + "\n",
        ),
        ("pull", [], ""),
        ("tokenize", [], '"a"'),
    ]:
        refused = (
            talk_mcp(folder, input=sent, replies=1)
            if command == "mcp"
            else run(command, folder, *arguments, input=sent)
        )
        assert refused.returncode == 1 and "head.safetensors" in refused.stdout + refused.stderr, command
        accepted = run(command, folder, *arguments, "--zero-shot", input=sent)
        assert accepted.returncode == 0, accepted.stderr
    assert "head.safetensors" in run("serve", folder, "--port", 0, timeout=60).stderr
    with serve(folder, "--zero-shot") as server:
        assert server.ask(REQUEST)["answers"]["q"]["choice"] in ("yes", "no")


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"README.md": "", "m-Q4_K_M.gguf": "GGUF"}, "its weights are GGUF (m-Q4_K_M.gguf)"),
        ({"config.json": '{"model_type": "qwen3_5"}', "m.gguf": "GGUF"}, "its weights are GGUF (m.gguf)"),
        ({"decider_config.json": "{}", "m.gguf": "GGUF"}, "its weights are GGUF (m.gguf)"),
        ({"config.json": '{"model_type": "modernbert"}', "onnx/model.onnx": ""}, "are ONNX (onnx/model.onnx)"),
        ({"config.json": '{"model_type": "mamba"}'}, 'model_type "mamba", an unknown architecture'),
        ({"config.json": "{}"}, "config.json names no model_type"),
        ({"adapter_config.json": '{"base_model_name_or_path": "a/b"}'}, "a bare adapter for a/b"),
        ({"4b/config.json": "{}"}, "no config.json of its own, but 4b/config.json"),
        ({"README.md": "", "notes.txt": ""}, "no config.json, only README.md, notes.txt"),
    ],
)
def test_a_refusal_says_what_was_found(user, hub, tmp_path, files, words):
    for name, text in files.items():
        (tmp_path / "found" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "found" / name).write_text(text)
    hub.publish("owner/found", read_folder(tmp_path / "found"))
    for message in [refusal(tmp_path / "found"), refusal("owner/found", "--zero-shot", env=user.env)]:
        assert words in message and len(message) < 400, message


def test_a_gguf_file(tmp_path):
    (tmp_path / "m.gguf").write_text("GGUF")
    assert "m.gguf is GGUF" in refusal(tmp_path / "m.gguf")


# The hub


@pytest.mark.parametrize("is_mirror", [False, True])
def test_a_repository_is_refused_before_its_weights_come_and_offline_too(user, hub, is_mirror):
    hub.is_mirror, hub.page_size = is_mirror, 2
    user.files["zz/head.safetensors"] = b"on the last page"
    assert "zz/head.safetensors" in user.pull(exit_code=1).stderr
    assert len(hub.front.gets(TREE)) > 2 and not user.blob.exists()
    assert run("pull", MODEL, "--zero-shot", env=user.env).returncode == 0
    for env in [OFFLINE, {"HF_ENDPOINT": hub.dead_url}]:
        assert "zz/head.safetensors" in refusal(MODEL, env=user.env | env)
        assert rows(MODEL, "--zero-shot", env=user.env | env).returncode == 0
    assert "Runs only with --zero-shot" in run("models", "--cached", env=user.env).stdout


def test_huggingface_hub_reads_our_list_as_its_own(user, hub, tmp_path):
    hub.page_size = 3
    user.files['docs/"é".md'] = b"text"
    user.pull()
    options = {"revision": user.commit, "cache_dir": tmp_path / "theirs"}
    huggingface_hub.snapshot_download(MODEL, endpoint=hub.front.url, token=False, **options)
    (theirs,) = (tmp_path / "theirs").glob("*/trees/*")
    assert json.loads((user.repository / "trees" / theirs.name).read_bytes()) == json.loads(theirs.read_bytes())


@pytest.mark.parametrize("damage", [None, "", '{"format_version": 2, "files": {}}'])
def test_offline_an_uncached_file_is_not_absent(user, hub, damage):
    """With the cache of an earlier release, which holds no list, and with a list that cannot be read."""
    user.files["head.safetensors"] = b"head"
    assert run("pull", MODEL, "--zero-shot", env=user.env).returncode == 0
    tree = user.repository / "trees" / f"{user.commit}.json"
    tree.unlink() if damage is None else tree.write_text(damage)
    for env in [OFFLINE, {"HF_ENDPOINT": hub.dead_url}]:
        assert "the list of its files is not in the cache" in refusal(MODEL, env=user.env | env)
        assert rows(MODEL, "--zero-shot", env=user.env | env).returncode == 0
    assert "head.safetensors" in refusal(MODEL, env=user.env)


def test_offline_an_uncached_head_is_not_left_out(user, hub, checkpoint):
    model = "owner/vela@" + hub.publish("owner/vela", read_folder(checkpoint("vela-0.8b")))
    user.pull(model)
    next(user.cache.glob("*/snapshots/*/broad_head.safetensors")).unlink()
    assert "broad_head.safetensors is not in the cache" in user.pull(model, exit_code=1, **OFFLINE).stderr
    shutil.rmtree(next(user.cache.glob("*/trees")))
    assert "broad_head.safetensors is not in the cache" in user.pull(model, exit_code=1, **OFFLINE).stderr


@pytest.mark.parametrize(
    ("code", "headers", "body", "words"),
    [
        (404, {}, b"", "HTTP 404"),
        (200, {}, b"<html>", "no valid list of files"),
        (200, {}, b'[{"type": "file"}]', "no valid list of files"),
        (200, {"Link": '<http://127.0.0.1/>; rel="next"'}, b"[]", "whose end cannot be reached"),
    ],
)
def test_a_zero_shot_model_needs_the_list(user, hub, code, headers, body, words):
    hub.front.faults["GET", TREE] += [lambda request: request.reply(code, headers, body)] * 2
    result = rows(MODEL, env=user.env)
    assert result.returncode != 0 and words in result.stderr and "--zero-shot" in result.stderr
    assert rows(MODEL, "--zero-shot", env=user.env).returncode == 0
    assert not (user.repository / "trees").exists()


def test_a_passing_fault_in_the_list_is_retried(user, hub):
    hub.front.faults["GET", TREE] += [lambda request: request.reply(200, {}, b"[  ]", stop_after=2)]
    assert "trying again" in user.pull_whole()


@pytest.mark.parametrize(
    ("name", "repository", "commit"),
    [
        (BERT, MODERNBERT_REPOSITORY, MODERNBERT_REVISION),
        (QWEN, "Qwen/Qwen3.5-0.8B", "2fc06364715b967f1860aea9cf38778875588b17"),
        ("decider-2b", "Mapika/decider-2b", "533964dae8be954c5b5e19fa4948e48408094c1e"),
        ("kev-27b", "jaredpalmer/kev-27b", "28be62e9c5ae0471bda2b7c636a55224b4f4b887"),
    ],
)
def test_a_short_name_opens_offline_from_a_cache_of_files_alone(user, checkpoint, name, repository, commit):
    cache_as(user.cache, repository, commit, checkpoint(name))
    assert user.pull(name, **OFFLINE).stderr == ""
    if not name.startswith("kev"):  # by its hub id, only the hub can say that it has no adapter
        assert user.pull(f"{repository}@{commit}", **OFFLINE).stderr == ""


def test_a_family_that_was_pulled_needs_no_hub(user, hub, checkpoint):
    hub.is_mirror = True
    model = "me/tuned@" + hub.publish("me/tuned", read_folder(checkpoint("decider-2b")))
    user.pull(model)
    assert user.pull(model, **OFFLINE).stderr == ""


def test_a_family_is_known_offline_by_its_own_files(user, checkpoint):
    cache_as(user.cache, "me/tuned", "a" * 40, checkpoint("decider-2b"))
    assert "only the files at hand were checked" in user.pull(f"me/tuned@{'a' * 40}", **OFFLINE).stderr

"""The entailment, classifier and similarity readouts against Transformers and sentence-transformers."""

import json
import shutil
from pathlib import Path

import pytest
from comparisons import DEVICES, ON_CPU, assert_agrees, assert_same_bytes, use_one_torch_thread
from family_tools import edited, one_question
from harness import EMULATED
from readout_tools import LABELS, requests_for

pytestmark = pytest.mark.reference

# The readout, the repository and its commit, and whether only --all-references runs it.
PUBLISHED = {
    "minilm": (
        "similarity",
        "sentence-transformers/all-MiniLM-L6-v2",
        "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
        False,
    ),
    "sst-2": (
        "classifier",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "714eb0fa89d2f80546fda750413ed43d93601a13",
        False,
    ),
    "minilm-multilingual": (
        "similarity",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
        True,
    ),
    "roberta-mnli": ("entailment", "FacebookAI/roberta-large-mnli", "2a8f12d27941090092df78e4ba6f0928eb5eac98", True),
}
GPU_KERNELS = {"default": (["--device", "cuda"], 0.01), "portable": (["--device", "cuda", "--isa", "portable"], 0.01)}
# A trained classifier is sure about most texts, and a sure answer would hide an error in its logits.
MIXED_FEELINGS = ["It is a film.", "Good and bad.", "Not bad, not great.", "It was okay, I guess.", "We will see."]


def assert_readout_agrees(readout, folder, requests, device="cpu"):
    from references import encoder_readouts

    use_one_torch_thread()
    reference = getattr(encoder_readouts, readout.title())(folder)
    assert_agrees(reference, folder, requests, ON_CPU if device == "cpu" else GPU_KERNELS)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", PUBLISHED)
def test_trained_weights(name, device, is_thorough):
    from huggingface_hub import constants, errors, snapshot_download

    readout, repository, revision, is_large = PUBLISHED[name]
    if EMULATED or (is_large and not is_thorough):
        pytest.skip("real sizes need a real GPU" if EMULATED else "a large download, which --all-references asks for")
    files = ["*config*.json", "modules.json", "tokenizer.json", "vocab.txt", "model.safetensors"]
    wanted = {"allow_patterns": files, "ignore_patterns": "onnx/*", "local_files_only": constants.HF_HUB_OFFLINE}
    try:
        folder = Path(snapshot_download(repository, revision=revision, **wanted))
    except errors.LocalEntryNotFoundError:
        if constants.HF_HUB_OFFLINE:
            pytest.skip(f"{repository} is not in the cache, and HF_HUB_OFFLINE is set")
        raise
    requests = requests_for(readout, 60 if is_thorough else 8)
    if name in ("minilm-multilingual", "roberta-mnli"):  # one has a short window, and the other is slow
        requests = [request for request in requests if len(str(request["state"])) < 300][
            : 12 if readout == "entailment" else None
        ]
    requests += [one_question(state, criteria=LABELS) for state in MIXED_FEELINGS]
    assert_readout_agrees(readout, folder, requests, device)
    if device == "cuda":
        assert_same_bytes(folder, requests[-8:], device, has_cache=False)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("name", "readout"),
    [("minilm", "similarity"), ("roberta-mnli", "entailment"), ("distilbert-classifier", "classifier")],
)
def test_small_checkpoint(checkpoint, name, readout, device):
    assert_readout_agrees(readout, checkpoint(name), requests_for(readout, 3 if EMULATED else 14), device)


def save_random(model, tokenizer_folder, folder):
    """As Transformers saves it, with weights large enough to give decisive answers."""
    import torch

    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            is_gain = "norm.weight" in name.lower()
            parameter.normal_(mean=float(is_gain), std=0.5 if "classifier" in name else 0.15, generator=generator)
    model.save_pretrained(folder)
    for file in tokenizer_folder.glob("tokenizer*.json"):
        shutil.copy(file, folder)
    return folder


def small_config(model_type, tokenizer_folder, **settings):
    from transformers import AutoConfig

    size = json.loads((tokenizer_folder / "config.json").read_bytes())["vocab_size"]
    shape = {"hidden_size": 128, "num_attention_heads": 4, "num_hidden_layers": 2, "intermediate_size": 192}
    ids = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"], 1)
    return AutoConfig.for_model(model_type, vocab_size=size, **shape, **ids, **settings)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("model_type", "tokenizer", "settings"),
    [
        ("bert", "minilm", {"hidden_act": "relu"}),
        ("xlm-roberta", "roberta-mnli", {}),
        ("modernbert", "modernbert-base", {"classifier_pooling": "mean"}),
        ("modernbert", "modernbert-base", {"classifier_pooling": "cls", "classifier_bias": True, "norm_bias": True}),
    ],
)
def test_entailment_on_other_backbones(checkpoint, tmp_path, model_type, tokenizer, settings, device):
    from transformers import AutoModelForSequenceClassification

    labels = {0: "entailment", 1: "not_entailment"}
    config = small_config(model_type, checkpoint(tokenizer), id2label=labels, **settings)
    folder = save_random(AutoModelForSequenceClassification.from_config(config), checkpoint(tokenizer), tmp_path)
    assert_readout_agrees("entailment", folder, requests_for("entailment", 3 if EMULATED else 6), device)


@pytest.mark.parametrize(("model_type", "pooling"), [("modernbert", "mean"), ("roberta", "cls")])
def test_similarity_as_sentence_transformers_saves_it(checkpoint, tmp_path, model_type, pooling):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Pooling, Transformer
    from transformers import AutoModel

    tokenizer = checkpoint("modernbert-base")
    base = save_random(AutoModel.from_config(small_config(model_type, tokenizer)), tokenizer, tmp_path / "base")
    modules = [Transformer(str(base), max_seq_length=300), Pooling(128, pooling)]
    SentenceTransformer(modules=modules, device="cpu").save(str(tmp_path / "saved"), create_model_card=False)
    assert_readout_agrees("similarity", tmp_path / "saved", requests_for("similarity", 10))


def test_norms_under_their_original_names(checkpoint, tmp_path):
    from safetensors.numpy import load_file, save_file

    folder = edited(checkpoint("minilm"), tmp_path / "old", {})
    tensors = load_file(folder / "model.safetensors").items()
    renamed = {name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): x for name, x in tensors}
    save_file(renamed, folder / "model.safetensors", {"format": "pt"})
    assert_readout_agrees("similarity", folder, requests_for("similarity", 6))

"""The BERT family: a sentence-transformers model, an entailment model and a fine-tuned classifier."""

import json
import string
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from .modernbert import ATTENTION_GAIN
from .recipe import Json, Recipe, Tensors, write_json
from .vocabulary import BYTE_LEVEL, WORDS, Pipeline, train_byte_level, write_tokenizer


@dataclass(frozen=True)
class Shape:
    width: int
    head_size: int
    layers: int
    vocabulary: int


@dataclass(frozen=True)
class Names:
    layers: str
    attention: tuple[str, str, str, str, str]  # query, key, value, output and norm
    mlp: tuple[str, str, str]  # in, out and norm


BERT_NAMES = Names(
    "encoder.layer",
    ("self.query", "self.key", "self.value", "output.dense", "attention.output.LayerNorm"),
    ("intermediate.dense", "output.dense", "output.LayerNorm"),
)
DISTILBERT_NAMES = Names(
    "transformer.layer",
    ("q_lin", "k_lin", "v_lin", "out_lin", "sa_layer_norm"),
    ("ffn.lin1", "ffn.lin2", "output_layer_norm"),
)


def make_word_piece() -> Json:
    """As uncased BERT's."""
    characters = string.ascii_lowercase + string.digits + string.punctuation
    special = list(BYTE_LEVEL.special.values())
    tokens = dict.fromkeys([*special, *characters, *(f"##{each}" for each in characters), *map(str.lower, WORDS)])
    ids = {token: index for index, token in enumerate(tokens)}
    tokenizer = Tokenizer(models.WordPiece(ids, unk_token="[UNK]"))
    tokenizer.add_special_tokens(special)
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", ids["[SEP]"]), ("[CLS]", ids["[CLS]"]))
    tokenizer.decoder = decoders.WordPiece()
    made: Json = json.loads(tokenizer.to_str())
    return made


def make_roberta_tokenizer() -> Json:
    """Byte-level BPE, with two separators between a pair's texts."""
    made = train_byte_level()
    ids = {token["content"]: token["id"] for token in made["added_tokens"]}
    frame = {"sep": ["[SEP]", ids["[SEP]"]], "cls": ["[CLS]", ids["[CLS]"]]}
    made["post_processor"] = {"type": "RobertaProcessing", **frame, "trim_offsets": True, "add_prefix_space": False}
    return made


WORD_PIECE = Pipeline(make_word_piece, BYTE_LEVEL.special)
ROBERTA = Pipeline(make_roberta_tokenizer, BYTE_LEVEL.special)


def start(folder: Path, recipe: Recipe, shape: Shape, pipeline: Pipeline) -> tuple[Tensors, Shape]:
    """Writes the tokenizer, and returns the shape to use."""
    recipe.refuse_encoder_options()
    size = write_tokenizer(folder, pipeline, recipe.tokenizer).size
    shape = shape if recipe.real_size else replace(shape, width=128, layers=3, vocabulary=0)
    return Tensors(recipe.seed, np.float32), replace(shape, vocabulary=max(shape.vocabulary, size))


def add_encoder(tensors: Tensors, prefix: str, shape: Shape, names: Names, positions: int, types: int) -> None:
    width, gain = shape.width, 1.2 / shape.layers**0.5
    for table, rows in {"word": shape.vocabulary, "position": positions, "token_type": types}.items():
        if rows:
            tensors.normal(f"{prefix}embeddings.{table}_embeddings.weight", (rows, width), 0.1)
    tensors.norm(f"{prefix}embeddings.LayerNorm", width, bias=True)
    for index in range(shape.layers):
        layer = f"{prefix}{names.layers}.{index}"
        for name, own_gain in zip(names.attention, [ATTENTION_GAIN] * 3 + [gain], strict=False):
            tensors.linear(f"{layer}.attention.{name}", width, width, own_gain, bias=True)
        tensors.norm(f"{layer}.{names.attention[-1]}", width, bias=True)
        tensors.linear(f"{layer}.{names.mlp[0]}", 4 * width, width, 1.0, bias=True)
        tensors.linear(f"{layer}.{names.mlp[1]}", width, 4 * width, gain, bias=True)
        tensors.norm(f"{layer}.{names.mlp[2]}", width, bias=True)


def bert_config(shape: Shape) -> Json:
    return {
        "hidden_act": "gelu",
        "hidden_size": shape.width,
        "intermediate_size": 4 * shape.width,
        "num_attention_heads": shape.width // shape.head_size,
        "num_hidden_layers": shape.layers,
        "vocab_size": shape.vocabulary,
    }


def labelled(*labels: str) -> Json:
    return {"id2label": dict(enumerate(labels)), "label2id": {label: index for index, label in enumerate(labels)}}


def write_minilm(folder: Path, recipe: Recipe) -> None:
    tensors, shape = start(folder, recipe, Shape(384, 32, 6, 30522), WORD_PIECE)
    add_encoder(tensors, "", shape, BERT_NAMES, positions=512, types=2)
    tensors.linear("pooler.dense", shape.width, shape.width, 1.0, bias=True)
    tensors.save(folder / "model.safetensors", {"format": "pt"})
    write_json(folder / "config.json", {"architectures": ["BertModel"], "model_type": "bert", **bert_config(shape)})
    write_json(folder / "sentence_bert_config.json", {"max_seq_length": 256, "do_lower_case": False})
    pooling = {"word_embedding_dimension": shape.width, "pooling_mode_mean_tokens": True}
    write_json(folder / "1_Pooling" / "config.json", pooling)
    modules = [
        {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for index, (kind, path) in enumerate(
            {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}.items()
        )
    ]
    (folder / "modules.json").write_text(json.dumps(modules))


def write_roberta_mnli(folder: Path, recipe: Recipe) -> None:
    tensors, shape = start(folder, recipe, Shape(1024, 64, 24, 50265), ROBERTA)
    add_encoder(tensors, "roberta.", shape, BERT_NAMES, positions=514, types=1)
    tensors.linear("roberta.pooler.dense", shape.width, shape.width, 1.0, bias=True)
    tensors.linear("classifier.dense", shape.width, shape.width, 1.0, bias=True)
    tensors.linear("classifier.out_proj", 3, shape.width, 8.0, bias=True)
    tensors.save(folder / "model.safetensors", {"format": "pt"})
    config = {"architectures": ["RobertaForSequenceClassification"], "model_type": "roberta", **bert_config(shape)}
    config |= {"layer_norm_eps": 1e-5, "max_position_embeddings": 514, "pad_token_id": 1, "type_vocab_size": 1}
    write_json(folder / "config.json", config | labelled("CONTRADICTION", "NEUTRAL", "ENTAILMENT"))


def write_classifier(folder: Path, recipe: Recipe) -> None:
    tensors, shape = start(folder, recipe, Shape(768, 64, 6, 30522), WORD_PIECE)
    add_encoder(tensors, "distilbert.", shape, DISTILBERT_NAMES, positions=512, types=0)
    tensors.linear("pre_classifier", shape.width, shape.width, 1.0, bias=True)
    tensors.linear("classifier", 3, shape.width, 2.0, bias=True)
    tensors.save(folder / "model.safetensors", {"format": "pt"})
    config = {
        "architectures": ["DistilBertForSequenceClassification"],
        "model_type": "distilbert",
        "dim": shape.width,
        "hidden_dim": 4 * shape.width,
        "n_heads": shape.width // shape.head_size,
        "n_layers": shape.layers,
        "vocab_size": shape.vocabulary,
    }
    write_json(folder / "config.json", config | labelled("NEGATIVE", "NEUTRAL", "POSITIVE"))

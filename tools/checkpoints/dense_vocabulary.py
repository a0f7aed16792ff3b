"""Tokenizers trained on the spot for the dense decoders, with the real ones' pipelines, classes and chat formats."""

import string
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tokenizers import pre_tokenizers

from .qwen_vocabulary import QWEN2_PATTERN, train_qwen
from .recipe import Json, read_json, write_json
from .vocabulary import SPACE_MARK, added_token, assemble, id_limit, split_bytes, train, train_on_split_bytes

LLAMA3_PATTERN = QWEN2_PATTERN.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
PAIRS = [first + second for first in string.ascii_uppercase[:12] for second in string.ascii_uppercase]
EXTRA_WORDS = [*string.ascii_uppercase, *PAIRS, "system", "user", "assistant", "model", "\n\n", "12", "123", "  "]
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
MARK_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": SPACE_MARK}


@dataclass(frozen=True)
class Chat:
    """A tokenizer and its chat format. In `turn` and `answer`, `role` and `text` are the template's variables."""

    train: Callable[[list[str]], Json]
    tokenizer_class: str
    special: str
    roles: dict[str, str]  # the special tokens that tokenizer_config.json names
    turn: str
    answer: str
    start: str = "''"

    @property
    def template(self) -> str:
        return (
            f"{{{{- {self.start} }}}}\n"
            "{%- for message in messages %}\n"
            "    {%- set role = message.role %}\n"
            "    {%- set text = message.content if message.content is string"
            " else message.content | map(attribute='text') | join %}\n"
            f"    {{{{- {self.turn} }}}}\n"
            "{%- endfor %}\n"
            f"{{%- if add_generation_prompt %}}{{{{ {self.answer} }}}}{{% endif %}}"
        )


def as_added(special: list[str], first_id: int) -> list[Json]:
    return [added_token(first_id + index, text, True, False) for index, text in enumerate(special)]


def train_smollm(special: list[str]) -> Json:
    splitter = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokens, merges = train(splitter, splitter.alphabet(), [word for word in EXTRA_WORDS if not word.isdigit()])
    steps = [{"type": "Digits", "individual_digits": True}, BYTE_LEVEL]
    pre_tokenizer = {"type": "Sequence", "pretokenizers": steps}
    pipeline = {"normalizer": None, "pre_tokenizer": pre_tokenizer, "post_processor": None, "decoder": BYTE_LEVEL}
    return assemble(pipeline, special + tokens, merges, as_added(special, 0), fallback=False)


def train_llama3(special: list[str]) -> Json:
    tokens, merges = train_on_split_bytes(LLAMA3_PATTERN, EXTRA_WORDS)
    pre_tokenizer = split_bytes(LLAMA3_PATTERN, BYTE_LEVEL | {"use_regex": False})
    pipeline = {"normalizer": None, "pre_tokenizer": pre_tokenizer, "post_processor": None, "decoder": BYTE_LEVEL}
    tokenizer = assemble(pipeline, tokens, merges, as_added(special, len(tokens)), fallback=False)
    tokenizer["model"]["ignore_merges"] = True
    return tokenizer


def train_sentencepiece(special: list[str], normalizer: Json, pre_tokenizer: Json | None, prefix: str) -> Json:
    alphabet = list(string.ascii_letters + string.digits + string.punctuation + "\n")
    trained, merges = train(pre_tokenizers.Metaspace(prepend_scheme=prefix), alphabet, EXTRA_WORDS)
    restore_spaces = {"type": "Replace", "pattern": {"String": SPACE_MARK}, "content": " "}
    decoder = {"type": "Sequence", "decoders": [restore_spaces, {"type": "ByteFallback"}, {"type": "Fuse"}]}
    pipeline = {"normalizer": normalizer, "pre_tokenizer": pre_tokenizer, "post_processor": None, "decoder": decoder}
    tokens = special + [f"<0x{byte:02X}>" for byte in range(256)] + trained
    return assemble(pipeline, tokens, merges, as_added(special, 0), fallback=True)


def train_llama2(special: list[str]) -> Json:
    normalizer = {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": SPACE_MARK}, MARK_SPACES]}
    return train_sentencepiece(special, normalizer, None, "always")


def train_gemma(special: list[str]) -> Json:
    split = {"type": "Split", "pattern": {"String": " "}, "behavior": "MergedWithPrevious", "invert": False}
    return train_sentencepiece(special, MARK_SPACES, split, "never")


def gemma_chat(opening: str, closing: str, media: str) -> Chat:
    return Chat(
        train_gemma,
        "GemmaTokenizer",
        f"<pad> <eos> <bos> <unk> <mask> {opening} {closing} {media}",
        {name: f"<{name}>" for name in ("pad", "eos", "bos", "unk")},
        rf"'{opening}' + ('model' if role == 'assistant' else role) + '\n' + text | trim + '{closing}\n'",
        rf"'{opening}model\n'",
        "bos_token",
    )


CHATML = (r"'<|im_start|>' + role + '\n' + text + '<|im_end|>\n'", r"'<|im_start|>assistant\n'")
SMOLLM = Chat(
    train_smollm,
    "GPT2Tokenizer",
    "<|endoftext|> <|im_start|> <|im_end|>",
    {"bos": "<|im_start|>", "eos": "<|im_end|>", "pad": "<|im_end|>", "unk": "<|endoftext|>"},
    *CHATML,
)
QWEN = Chat(
    lambda _: train_qwen(QWEN2_PATTERN, resaved=False),
    "Qwen2Tokenizer",
    "<|endoftext|> <|im_start|> <|im_end|>",
    {"eos": "<|im_end|>", "pad": "<|endoftext|>"},
    *CHATML,
)
LLAMA2 = Chat(
    train_llama2,
    "LlamaTokenizer",
    "<unk> <s> </s>",
    {"bos": "<s>", "eos": "</s>", "pad": "</s>", "unk": "<unk>"},
    r"'<|' + role + '|>\n' + text + eos_token + '\n'",
    r"'<|assistant|>\n'",
)
LLAMA3 = Chat(
    train_llama3,
    "PreTrainedTokenizerFast",
    "<|begin_of_text|> <|end_of_text|> <|start_header_id|> <|end_header_id|> <|eot_id|>",
    {"bos": "<|begin_of_text|>", "eos": "<|eot_id|>"},
    r"'<|start_header_id|>' + role + '<|end_header_id|>\n\n' + text | trim + '<|eot_id|>'",
    r"'<|start_header_id|>assistant<|end_header_id|>\n\n'",
    "bos_token",
)
GEMMA3 = gemma_chat("<start_of_turn>", "<end_of_turn>", "<start_of_image> <end_of_image> <image_soft_token>")
GEMMA4 = gemma_chat("<|turn>", "<turn|>", "<|image> <image|> <|image|> <|audio> <audio|> <|audio|> <|video|>")


def write_tokenizer(folder: Path, chat: Chat, given: Path | None) -> int:
    """Returns one more than the largest id."""
    tokenizer = read_json(given) if given else chat.train(chat.special.split())
    config = {
        **{f"{role}_token": token for role, token in chat.roles.items()},
        "model_max_length": 131072,
        "tokenizer_class": chat.tokenizer_class,
    }
    write_json(folder / "tokenizer.json", tokenizer)
    write_json(folder / "tokenizer_config.json", config)
    (folder / "chat_template.jinja").write_text(chat.template)
    return id_limit(tokenizer)

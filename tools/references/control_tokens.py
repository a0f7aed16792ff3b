"""Encodes a request's text so that it yields no control token, on `tokenizers` alone.

The authors' code lets a request spell such tokens, and onepass does not. A spelling is cut out and encoded as plain
text, as by Transformers' `sanitize_control_tokens`, which tests/e2e/test_control_tokens.py holds onepass to directly.
"""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

QUOTE = "\ufdd0"  # a noncharacter, on both sides of a spelling that must stay text


@dataclass(frozen=True)
class Encoded:
    ids: list[int]
    offsets: list[tuple[int, int]]


class TextEncoder:
    """The control tokens are the special ones and, with `tags`, as for the decoders, any added token like <think>."""

    def __init__(self, tokenizer: Any, tags: bool) -> None:
        self.tokenizer = getattr(tokenizer, "backend_tokenizer", tokenizer)
        self.plain = Tokenizer(self.tokenizer.model)
        self.plain.normalizer, self.plain.pre_tokenizer = self.tokenizer.normalizer, self.tokenizer.pre_tokenizer
        added = self.tokenizer.get_added_tokens_decoder().values()
        control = [token.content for token in added if token.special or (tags and re.fullmatch("<.*>", token.content))]
        self.control = re.compile("|".join(map(re.escape, sorted(control, key=len, reverse=True))))

    def quote(self, text: str) -> str:
        """A request's text, ready to stand in the layout's."""
        return self.control.sub(f"{QUOTE}\\g<0>{QUOTE}", text)

    def layout(self, text: str) -> Encoded:
        """Control tokens count unless they are quoted. Offsets leave out the quotes."""
        ids: list[int] = []
        offsets, at = [], 0
        for index, piece in enumerate(text.split(QUOTE)):
            encoding = (self.plain if index % 2 else self.tokenizer).encode(piece, add_special_tokens=False)
            ids += encoding.ids
            offsets += [(at + start, at + end) for start, end in encoding.offsets]
            at += len(piece)
        return Encoded(ids, offsets)

    def text(self, text: str) -> Encoded:
        return self.layout(self.quote(text))


class TextOnlyTokenizer:
    """Stands in for the Transformers tokenizer of a package that adds its control tokens by id."""

    def __init__(self, tokenizer: Any, tags: bool) -> None:
        self.wrapped = tokenizer
        self.encoder = TextEncoder(tokenizer, tags)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.wrapped, name)

    def encode(self, text: str, add_special_tokens: bool) -> list[int]:
        if add_special_tokens:
            raise NotImplementedError
        return self.encoder.text(text).ids

    def __call__(
        self, text: str, add_special_tokens: bool, truncation: bool = False, max_length: int | None = None
    ) -> dict[str, list[int]]:
        return {"input_ids": self.encode(text, add_special_tokens)[: max_length if truncation else None]}


def tokenizer_as_trained(folder: Path) -> Any:
    """The class that tokenizer_config.json names, as AutoTokenizer built it when the tuned models were made. It has
    since come to ignore that name for Qwen3.5."""
    import transformers

    name = json.loads((folder / "tokenizer_config.json").read_bytes()).get("tokenizer_class", "Qwen3_5Tokenizer")
    return getattr(transformers, name).from_pretrained(folder)

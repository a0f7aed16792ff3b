"""Kev on Transformers and PEFT."""

import re
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer
from transformers import Qwen3_5TextModel

from .adapters import base_folder, with_adapter
from .control_tokens import TextEncoder
from .decoder import options_of
from .samples import Json
from .scorer import Scorer, TokenSequence, point


def outline(value: Any, depth: int = 0) -> str:
    if isinstance(value, list):
        lines = ["- " + outline(item, depth + 1).lstrip() for item in value]
    elif isinstance(value, dict):
        lines = [
            key + (":\n" if isinstance(item, list | dict) else ": ") + outline(item, depth + 1)
            for key, item in value.items()
        ]
    else:
        return "" if value is None else str(value)
    return "\n".join("  " * depth + line for line in lines)


class Kev(Scorer):
    def __init__(self, folder: Path, device: str = "cpu", dtype: Any = torch.float32) -> None:
        super().__init__(folder, device, dtype)
        self.saved = torch.load(folder / "head.pt", map_location="cpu")
        self.temperature = self.saved["temperature"]
        self.encoder = TextEncoder(Tokenizer.from_file(str(folder / "tokenizer.json")), tags=True)

    def load(self) -> Any:
        if not (self.folder / "adapter_config.json").exists():
            return Qwen3_5TextModel.from_pretrained(self.folder, dtype=self.dtype)
        base = base_folder(self.folder, self.saved["base"], self.saved["base_revision"])
        return with_adapter(self.load_qwen(base).language_model, self.folder)

    def marked(self, marker: str, text: str = "") -> list[int]:
        text = re.sub(r"<\|([A-Za-z0-9_]+)\|>", r"<¦\1¦>", text)
        return self.encoder.layout(f"<|{marker}|>").ids + self.encoder.text(text).ids

    def question_sequences(self, request: Json, question: Json) -> list[TokenSequence]:
        ids = self.marked("fim_prefix", outline(request["state"]))
        ids += self.marked("fim_middle", outline(question.get("instructions")))
        reads = []
        for name, text in options_of(question):
            option = outline(text)
            if question["type"] != "score":
                option = name if text in (None, "") else f"{name}: {option}"
            ids += self.marked("box_start", option) + self.marked("box_end")
            reads.append(len(ids) - 1)
        return [TokenSequence(ids + self.marked("fim_suffix"), [*reads, len(ids)])]

    def logits(self, request: Json, question: Json, sequences: list[TokenSequence]) -> Any:
        key, query = ((self.saved["head"][f"{name}.weight"], self.saved["head"][f"{name}.bias"]) for name in "kq")
        return point(self.hidden(sequences[0]), key, query)

    def input_tokens(self, request: Json) -> int:
        state = len(self.marked("fim_prefix", outline(request["state"])))
        return state + sum(len(sequence.ids) - state for sequence in self.sequences(request))

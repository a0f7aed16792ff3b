"""Open-Jev on Transformers and PEFT."""

import functools
import json
from pathlib import Path
from typing import Any

import torch
from checkpoints.recipe import read_json

from .adapters import base_folder, with_adapter
from .control_tokens import TextEncoder, tokenizer_as_trained
from .decoder import options_of
from .samples import Json
from .scorer import Scorer, TokenSequence


def render(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False, sort_keys=True)


class OpenJev(Scorer):
    def __init__(self, folder: Path, device: str = "cpu", dtype: Any = torch.float32) -> None:
        super().__init__(folder / "package" / "checkpoint", device, dtype)
        config = read_json(self.folder / "model.json")
        self.base = base_folder(folder, config["model_id"], config["revision"])
        self.temperature = read_json(self.folder / "temperature.json")["temperature"]
        self.tokenizer = tokenizer_as_trained(self.base)
        self.encoder = TextEncoder(self.tokenizer, tags=True)

    def load(self) -> Any:
        return with_adapter(self.load_qwen(self.base).language_model, self.folder / "adapter")

    @functools.cached_property
    def head(self) -> Any:
        return torch.load(self.folder / "head.pt", map_location="cpu")

    def question_sequences(self, request: Json, question: Json) -> list[TokenSequence]:
        asked = render(question.get("instructions"))
        options = options_of(question)
        if question["type"] == "noul":
            asked += "".join(
                f"\n{name.title()} means: {render(text)}" for name, text in options[::-1] if text is not None
            )
            endings = ["Is the answer to this question yes?"]
        else:
            candidates = [
                render(text) if question["type"] == "score" else name if text is None else f"{name}: {render(text)}"
                for name, text in options
            ]
            endings = [f"Proposed answer: {text}\nIs this proposed answer correct?" for text in candidates]
        sequences = []
        for ending in endings:
            user = f"Context:\n{render(request['state'])}\n\nQuestion: {asked}\n{ending} Answer Yes or No."
            text = self.tokenizer.apply_chat_template(
                [{"role": "user", "content": self.encoder.quote(user)}],
                tokenize=False,
                add_generation_prompt=True,
                enable_thinking=False,
            )
            ids = self.encoder.layout(text).ids
            sequences.append(TokenSequence(ids, [len(ids) - 1]))
        return sequences

    def logits(self, request: Json, question: Json, sequences: list[TokenSequence]) -> Any:
        scores = torch.cat(
            [self.hidden(sequence) @ self.head["weight"][0] + self.head["bias"] for sequence in sequences]
        )
        return torch.cat([torch.zeros(1), scores]) if question["type"] == "noul" else scores

    def input_tokens(self, request: Json) -> int:
        return sum(len(sequence.ids) for sequence in self.sequences(request))

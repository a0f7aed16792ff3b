"""What the references of the models that score each option share. Every sequence is run whole, and alone."""

import functools
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForImageTextToText

from .samples import Json


@dataclass(frozen=True)
class TokenSequence:
    ids: list[int]
    reads: list[int]


def point(hidden: Any, key: tuple[Any, ...], query: tuple[Any, ...]) -> Any:
    """The last row is the query's. `key` and `query` are each a weight, and perhaps a bias."""
    keys = torch.nn.functional.linear(hidden[:-1], *key)
    return keys @ torch.nn.functional.linear(hidden[-1], *query) / keys.shape[-1] ** 0.5


class Scorer(ABC):
    """The weights are loaded when they are first needed. `dtype` is the backbone's."""

    temperature = 1.0

    def __init__(self, folder: Path, device: str = "cpu", dtype: Any = torch.float32) -> None:
        self.folder = folder
        self.device = device
        self.dtype = dtype

    def load_qwen(self, folder: Path) -> Any:
        """With its vision encoder, and without its output matrix."""
        return AutoModelForImageTextToText.from_pretrained(folder, dtype=self.dtype).model

    @abstractmethod
    def load(self) -> Any: ...

    @functools.cached_property
    def model(self) -> Any:
        return self.load().to(self.device).eval()

    def hidden(self, sequence: TokenSequence, **inputs: Any) -> Any:
        inputs = {
            name: tensor.to(self.device)
            for name, tensor in {"input_ids": torch.tensor([sequence.ids]), **inputs}.items()
        }
        return self.model(**inputs, use_cache=False).last_hidden_state[0, sequence.reads].float().cpu()

    @abstractmethod
    def question_sequences(self, request: Json, question: Json) -> list[TokenSequence]: ...

    @abstractmethod
    def logits(self, request: Json, question: Json, sequences: list[TokenSequence]) -> Any:
        """In the order of the answer's probabilities."""

    @abstractmethod
    def input_tokens(self, request: Json) -> int: ...

    def sequences(self, request: Json) -> list[TokenSequence]:
        return [
            sequence
            for question in request["questions"].values()
            for sequence in self.question_sequences(request, question)
        ]

    def probabilities(self, request: Json) -> list[list[float]]:
        with torch.no_grad():
            logits = [
                self.logits(request, each, self.question_sequences(request, each))
                for each in request["questions"].values()
            ]
        return [(values.double() / self.temperature).softmax(0).tolist() for values in logits]

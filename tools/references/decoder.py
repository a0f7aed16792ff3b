"""A Qwen3.5 on Transformers, with an unmerged PEFT adapter, and what the decoders' references share."""

import functools
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from string import ascii_uppercase
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

from .adapters import checked
from .control_tokens import TextEncoder, tokenizer_as_trained
from .samples import Json, text_of


@dataclass(frozen=True)
class Prompt:
    ids: list[int]
    labels: list[int]  # the tokens whose logits are read at the last id


class Network:
    """`with_vision` loads the whole model, for an adapter whose keys name its language part."""

    def __init__(
        self,
        folder: Path,
        device: str = "cpu",
        dtype: Any = torch.float32,
        adapter: Path | None = None,
        with_vision: bool = False,
    ) -> None:
        self.device = device
        model = (AutoModelForImageTextToText if with_vision else AutoModelForCausalLM).from_pretrained(
            folder, dtype=dtype
        )
        if adapter:
            from peft import PeftModel

            model = checked(PeftModel.from_pretrained(model, adapter))
        self.model = model.to(device).eval()

    def logits(self, ids: list[int], labels: list[int]) -> Any:
        """In float64, on the CPU."""
        with torch.inference_mode():
            output = self.model(input_ids=torch.tensor([ids], device=self.device), logits_to_keep=1, use_cache=False)
        return output.logits[0, -1, labels].cpu().double()


def options_of(question: Json) -> list[tuple[str, Any]]:
    """The names and descriptions, in the order of the answer's probabilities."""
    criteria: Any = question.get("criteria") or {}
    if question["type"] == "score":
        return [(str(index), level) for index, level in enumerate(criteria)]
    if question["type"] == "noul":
        return [("no", criteria.get("false")), ("yes", criteria.get("true"))]
    return list((dict.fromkeys(criteria) if isinstance(criteria, list) else criteria).items())


def option_texts(question: Json) -> list[str]:
    return [
        f"{name}: {text_of(description)}" if text_of(description) or question["type"] == "score" else name
        for name, description in options_of(question)
    ]


class DecoderReference(ABC):
    """The weights are loaded when they are first needed. Without `adapted`, an adapter is left out."""

    def __init__(self, folder: Path, device: str = "cpu", dtype: Any = torch.float32, adapted: bool = True) -> None:
        self.folder = folder
        self.device = device
        self.dtype = dtype
        self.adapted = adapted

    def base_folder(self) -> Path:
        return self.folder

    def load(self) -> Network:
        return Network(self.folder, self.device, self.dtype)

    @functools.cached_property
    def network(self) -> Network:
        return self.load()

    @functools.cached_property
    def tokenizer(self) -> Any:
        return tokenizer_as_trained(self.base_folder())

    @functools.cached_property
    def encoder(self) -> TextEncoder:
        return TextEncoder(self.tokenizer, tags=True)

    def encode(self, text: str) -> list[int]:
        return self.encoder.text(text).ids

    def encode_layout(self, text: str) -> list[int]:
        return self.encoder.layout(text).ids

    def user_turn(self, text: str) -> str:
        return self.encoder.quote(text)

    def is_label(self, text: str) -> bool:
        return len(self.encode(text)) == 1

    @functools.cached_property
    def labels(self) -> list[str]:
        pairs = [first + second for first in ascii_uppercase for second in ascii_uppercase]
        return list(filter(self.is_label, [*ascii_uppercase, *pairs]))

    def label_ids(self, count: int) -> list[int]:
        return [self.encode(label)[0] for label in self.labels[:count]]

    def chat(self, system: str, user: str, thinking: bool) -> list[int]:
        messages = [{"role": "system", "content": system}, {"role": "user", "content": self.user_turn(user)}]
        return self.encode_layout(
            self.tokenizer.apply_chat_template(
                messages, tokenize=False, add_generation_prompt=True, enable_thinking=thinking
            )
        )

    def logits(self, prompt: Prompt) -> Any:
        return self.network.logits(prompt.ids, prompt.labels)

    @abstractmethod
    def question_prompts(self, request: Json, question: Json) -> list[Prompt]:
        """Those of the first round."""

    def question_probabilities(self, request: Json, question: Json) -> Any:
        (prompt,) = self.question_prompts(request, question)
        return self.logits(prompt).softmax(-1)

    def prompts(self, request: Json) -> list[Prompt]:
        questions = request["questions"].values()
        return [prompt for question in questions for prompt in self.question_prompts(request, question)]

    def probabilities(self, request: Json) -> list[list[float]]:
        return [self.question_probabilities(request, question).tolist() for question in request["questions"].values()]

    def input_tokens(self, request: Json) -> int:
        """Those of the first round."""
        return sum(len(prompt.ids) for prompt in self.prompts(request))

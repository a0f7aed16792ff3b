"""Zero-shot ModernBERT's layout and readout, on Transformers."""

from pathlib import Path
from typing import Any

import torch
from transformers import AutoTokenizer, ModernBertForMaskedLM

from .control_tokens import TextEncoder
from .samples import Json, text_of

TEMPERATURE = 0.75


def option_texts(question: Json) -> list[str]:
    criteria: Any = question.get("criteria") or {}
    if question["type"] == "score":
        return [text_of(level) for level in criteria]
    if isinstance(criteria, list):
        criteria = dict.fromkeys(criteria)
    return [
        name.replace("_", " ") + (f" {text_of(description)}" if text_of(description) else "")
        for name, description in criteria.items()
    ]


class ZeroShotModernBert:
    def __init__(self, folder: Path, device: str = "cpu") -> None:
        self.device = device
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        self.encoder = TextEncoder(self.tokenizer, tags=False)
        self.model = ModernBertForMaskedLM.from_pretrained(folder, dtype=torch.float32).to(device).eval()
        self.known_logits: dict[tuple[int, ...], Any] = {}  # of "N/A" sequences

    def encode(self, text: str) -> list[int]:
        return self.encoder.text(text.replace(self.tokenizer.mask_token, " ")).ids

    def sequence(self, state: Any, question: Json) -> list[int]:
        prompt = self.encode(f"{text_of(state)}\n\nQuestion: {text_of(question.get('instructions'))}\nAnswer:")
        tokenizer = self.tokenizer
        return [tokenizer.cls_token_id, *prompt, tokenizer.mask_token_id, *self.encode("."), tokenizer.sep_token_id]

    def logits(self, sequence: list[int]) -> Any:
        """The whole vocabulary's, at the blank."""
        with torch.inference_mode():
            hidden = self.model.model(input_ids=torch.tensor([sequence], device=self.device)).last_hidden_state
            return self.model.decoder(self.model.head(hidden[0, sequence.index(self.tokenizer.mask_token_id)])).cpu()

    def sequence_probabilities(self, sequence: list[int], question: Json) -> list[float]:
        empty_row = tuple(self.sequence("N/A", question))
        if empty_row not in self.known_logits:
            self.known_logits[empty_row] = self.logits(list(empty_row))
        lift = self.logits(sequence).double() - self.known_logits[empty_row]
        logits = torch.stack([lift[self.encode(" " + text)].mean() for text in option_texts(question)])
        return list((logits / TEMPERATURE).softmax(-1).tolist())

    def probabilities(self, request: Json) -> list[list[float]]:
        return [
            self.sequence_probabilities(self.sequence(request["state"], question), question)
            for question in request["questions"].values()
        ]

"""The generic decision prompt on a stock Qwen3.5, for machines whose Transformers has no decision pipeline."""

import functools
from typing import Any

from transformers import PreTrainedTokenizerFast

from .decoder import DecoderReference, Prompt, options_of
from .samples import Json, text_of


class ZeroShotQwen(DecoderReference):
    @functools.cached_property
    def tokenizer(self) -> Any:
        """With the split pattern of tokenizer.json."""
        return PreTrainedTokenizerFast.from_pretrained(self.folder)

    def question_prompts(self, request: Json, question: Json) -> list[Prompt]:
        kind, options = question["type"], [(name, text_of(value)) for name, value in options_of(question)]
        labels = ["Yes", "No"] if kind == "noul" else self.labels[: len(options)]
        if kind == "noul":
            lines = [f"{label}: {text}" for label, (_, text) in zip(labels, options[::-1], strict=True) if text]
            closing = "Answer Yes or No only."
        else:
            texts = [text if kind == "score" else f"{name}: {text}" if text else name for name, text in options]
            lines = [f"{label}. {text}" for label, text in zip(labels, texts, strict=True)]
            closing = (
                f"Answer with the {'letter' if len(labels) <= 26 else 'label'} of the "
                f"{'level' if kind == 'score' else 'option'} that fits best (A to {labels[-1]}) only."
            )
        body = "\n".join(filter(None, [text_of(question.get("instructions")), *lines]))
        turn = {"role": "user", "content": self.user_turn(f"{text_of(request['state'])}\n\n{body}\n{closing}")}
        chat = self.tokenizer.apply_chat_template(
            [turn], tokenize=False, add_generation_prompt=True, enable_thinking=False
        )
        return [Prompt(self.encode_layout(chat), [self.encode(label)[0] for label in labels])]

    def question_probabilities(self, request: Json, question: Json) -> Any:
        probabilities = super().question_probabilities(request, question)
        return probabilities.flip(0) if question["type"] == "noul" else probabilities

"""Zero-shot Qwen3.5's prompt, through the checkpoint's own chat template."""

import functools
from typing import Any

from transformers import PreTrainedTokenizerFast

from .decoder import DecoderReference, Prompt, option_texts
from .samples import Json, text_of

SYSTEM = "Read the state and answer the question about it. Reply with the label of the one option that fits best."


class ZeroShotQwen(DecoderReference):
    @functools.cached_property
    def tokenizer(self) -> Any:
        """With the split pattern of tokenizer.json."""
        return PreTrainedTokenizerFast.from_pretrained(self.folder)

    def question_prompts(self, request: Json, question: Json) -> list[Prompt]:
        options = option_texts(question)
        lines = "\n".join(f"{label}. {option}" for label, option in zip(self.labels, options, strict=False))
        instructions = text_of(question.get("instructions")) or "Which option fits the state?"
        user = (
            f"State:\n{text_of(request['state'])}\n\nQuestion: {instructions}\n\n"
            f"Options:\n{lines}\n\nAnswer with the label only."
        )
        return [Prompt(self.chat(SYSTEM, user, thinking=False), self.label_ids(len(options)))]

"""Zero-shot LFM2.5 on Transformers: each option's name is scored as the answer in a JSON object."""

import functools
from typing import Any

import torch
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM

from .control_tokens import TextEncoder
from .decoder import options_of
from .samples import Json, text_of
from .scorer import Scorer, TokenSequence

SYSTEM = (
    "Extract the attributes from the text. Return only a JSON object matching this schema. "
    "Use the exact allowed values. No explanation or markdown."
)


class Lfm2(Scorer):
    @functools.cached_property
    def encoder(self) -> TextEncoder:
        return TextEncoder(Tokenizer.from_file(str(self.folder / "tokenizer.json")), tags=True)

    def load(self) -> Any:
        return AutoModelForCausalLM.from_pretrained(self.folder, dtype=self.dtype)

    def encode(self, text: str) -> list[int]:
        return self.encoder.text(text).ids

    def prefix(self, request: Json, question: Json) -> list[int]:
        criteria = dict(options_of(question))
        description = text_of({"instructions": question.get("instructions"), "criteria": criteria})
        answer = {"type": "string", "description": description, "enum": list(criteria)}
        schema = {
            "type": "object",
            "properties": {"answer": answer},
            "required": ["answer"],
            "additionalProperties": False,
        }
        quote = self.encoder.quote
        return self.encoder.layout(
            f"<|startoftext|><|im_start|>system\n{SYSTEM}\n{quote(text_of(schema))}<|im_end|>\n"
            f"<|im_start|>user\n{quote(text_of(request['state']))}<|im_end|>\n<|im_start|>assistant\n{{\n"
        ).ids

    def question_sequences(self, request: Json, question: Json) -> list[TokenSequence]:
        start = self.prefix(request, question) + self.encode('  "answer": ')
        names = [self.encode(text_of([name])[1:-1] + "\n") for name, _ in options_of(question)]
        return [TokenSequence(start + name, [len(start) - 1 + index for index in range(len(name))]) for name in names]

    def score(self, sequence: TokenSequence) -> Any:
        ids = torch.tensor(sequence.ids, device=self.device)
        logits = self.model(input_ids=ids[None], logits_to_keep=len(sequence.reads) + 1, use_cache=False).logits[0, :-1]
        return logits.double().log_softmax(-1).gather(1, ids[-len(sequence.reads) :, None]).sum().cpu()

    def logits(self, request: Json, question: Json, sequences: list[TokenSequence]) -> Any:
        return torch.stack([self.score(sequence) for sequence in sequences])

    def input_tokens(self, request: Json) -> int:
        repeats = [
            len(self.prefix(request, each)) * (len(options_of(each)) - 1) for each in request["questions"].values()
        ]
        return sum(len(sequence.ids) for sequence in self.sequences(request)) - sum(repeats)

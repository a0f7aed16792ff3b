"""The authors' `laya` package on the CPU. Its public call rounds to 4 decimals, so this uses its private ones."""

import warnings
from pathlib import Path
from typing import Any

import laya
import torch
from laya.common import collate_items, temp_bucket

from .control_tokens import TextOnlyTokenizer
from .samples import Json


class LayaPackage:
    def __init__(self, folder: Path) -> None:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "laya: this checkpoint ships invalid temperatures")
            self.agent = laya.load(str(folder.resolve()), device="cpu")
        self.agent.tok = TextOnlyTokenizer(self.agent.tok, tags=False)
        if {parameter.dtype for parameter in self.agent.model.parameters()} != {torch.float32}:
            raise ValueError(f"the package did not load {folder} in FP32")

    def sequences(self, request: Json) -> list[Json]:
        """One for each question, cut by the package's rules. Absent instructions are empty text."""
        questions = {
            name: self.agent._to_internal({"instructions": "", **question})
            for name, question in request["questions"].items()
        }
        budgets = {name: request.get(name) for name in ("max_len", "head_max_len")}
        sequences: list[Json] = self.agent._encode_state(request["state"], list(questions), questions, **budgets)
        for sequence, question in zip(sequences, questions.values(), strict=True):
            sequence["order"] = question.get("option_order", range(len(sequence["markers"])))
        return sequences

    def logits(self, sequence: Json) -> Any:
        with torch.no_grad():
            return self.agent._infer(collate_items([[sequence]], self.agent.tok.pad_token_id))[0][0]

    def sequence_probabilities(self, sequence: Json) -> list[float]:
        """In the order of the question's options."""
        bucket = temp_bucket(sequence["qtype"], len(sequence["markers"]))
        temperature = self.agent.temperature_by_options.get(bucket, self.agent.temperature[sequence["qtype"]])
        shown = (self.logits(sequence).double() / temperature).softmax(-1).tolist()
        return [probability for _, probability in sorted(zip(sequence["order"], shown, strict=True))]

    def probabilities(self, request: Json) -> list[list[float]]:
        return [self.sequence_probabilities(sequence) for sequence in self.sequences(request)]

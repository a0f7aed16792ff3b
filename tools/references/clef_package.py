"""Clef's own joint_schema_model.py, of which the ollajev package carries an unchanged copy."""

from pathlib import Path
from typing import Any

import torch
from ollajev._vendor.clef import joint_schema_model as clef

from .control_tokens import tokenizer_as_trained
from .decoder import options_of
from .pictures import opened
from .samples import Json


def with_named_options(question: Json) -> Json:
    """The authors take a choice's options only as an object."""
    return question | {"criteria": dict(options_of(question))} if question["type"] == "choice" else question


class ClefPackage:
    def __init__(self, folder: Path, device: str = "cpu", dtype: Any = torch.float32) -> None:
        self.device = torch.device(device)
        self.model, self.processor = clef.load_release_model(folder, device, dtype)
        self.tokenizer = tokenizer_as_trained(folder)

    def encode(self, request: Json) -> Any:
        record = {
            "state": request["state"],
            "questions": {name: with_named_options(question) for name, question in request["questions"].items()},
            "images": list(map(opened, request.get("images", []))),
        }
        return clef.encode_record(self.tokenizer, record, request.get("max_len", 16384), processor=self.processor)

    def probabilities(self, request: Json) -> list[list[float]]:
        encoded = self.encode(request)
        with torch.inference_mode():
            (logits,) = self.model(clef.collate_records([encoded], self.tokenizer.pad_token_id, self.device))
        answers = []
        for question, asked, own in zip(request["questions"].values(), encoded.questions, logits, strict=True):
            shares = dict(zip(asked.option_ids, own.double().softmax(-1).tolist(), strict=True))
            names = ["false", "true"] if question["type"] == "noul" else [name for name, _ in options_of(question)]
            answers.append([shares[name] for name in names])
        return answers

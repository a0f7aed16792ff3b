"""Transformers' decision pipeline, on requests in the shapes that onepass takes."""

import functools
import itertools
from pathlib import Path
from string import ascii_uppercase
from typing import Any

import torch
import transformers

from .decoder import Prompt, options_of
from .samples import Json, text_of

MAX_OPTIONS = 255


def standard_question(question: Json) -> Json:
    """The pipeline takes no list of names for a choice, no number for a level and no further key."""
    criteria: Any = question.get("criteria")
    if question["type"] == "choice":
        criteria = dict(options_of(question))
    elif question["type"] == "score":
        criteria = [level if isinstance(level, str | list | dict) else str(level) for level in criteria]
    return {"type": question["type"], "instructions": question.get("instructions"), "criteria": criteria}


def standard_request(request: Json) -> Json:
    """The images of the list "images" become assets at the start of the state."""
    leading = {f"\ufdd1{index}\ufdd1": url for index, url in enumerate(request.get("images", []))}
    return {
        "state": "".join(leading) + text_of(request.get("state", "")) if leading else request["state"],
        "questions": {name: standard_question(question) for name, question in request["questions"].items()},
        "assets": leading | request.get("assets", {}),
    }


def parts_of(folder: Path, dtype: Any) -> Json:
    """Given only the name of a Qwen or a Gemma 4 that has no head, the pipeline would put a random head on it."""
    if any((folder / name).exists() for name in ("decision_config.json", "judge_config.json")):
        return {"model": str(folder)}
    sees = (folder / "preprocessor_config.json").exists()
    model_class: Any = transformers.AutoModelForImageTextToText if sees else transformers.AutoModelForCausalLM
    return {
        "model": model_class.from_pretrained(folder, dtype=dtype),
        "tokenizer": transformers.AutoTokenizer.from_pretrained(folder),
        "processor": transformers.AutoProcessor.from_pretrained(folder) if sees else None,
        "decision_config": str(folder),
    }


class PipelineReference:
    def __init__(self, folder: Path, device: str = "cpu", dtype: Any = torch.float32) -> None:
        self.pipeline: Any = transformers.pipeline("decision", device=device, dtype=dtype, **parts_of(folder, dtype))
        # By default the pipeline's labels end at Z, and onepass's go on.
        self.pipeline.decision_config.labels.setdefault("choice", self.letters)

    @functools.cached_property
    def letters(self) -> list[str]:
        texts = ("".join(text) for size in (1, 2, 3) for text in itertools.product(ascii_uppercase, repeat=size))
        encode = functools.partial(self.pipeline.tokenizer.encode, add_special_tokens=False)
        return list(itertools.islice((text for text in texts if len(encode(text)) == 1), MAX_OPTIONS))

    def rows(self, question: Any) -> list[int]:
        """Of the model's own head, or else of its output matrix."""
        if offsets := getattr(self.pipeline.model.config, "offsets", None):
            return list(range(offsets[question.type], offsets[question.type] + len(question.options)))
        return list(self.pipeline.label_token_ids(tuple(question.labels)))

    def prompts(self, request: Json) -> list[Prompt]:
        """For each question, the ids up to its mark."""
        return [
            Prompt(inputs["input_ids"][0, :mark].tolist(), self.rows(question))
            for inputs, questions in self.pipeline.preprocess(standard_request(request))["prompts"]
            for mark, question in zip(inputs["marks"].tolist(), questions, strict=True)
        ]

    def probabilities(self, request: Json) -> list[list[float]]:
        answers = self.pipeline(standard_request(request))
        return [
            [1 - answer["noul"], answer["noul"]] if answer["type"] == "noul" else [*answer["probabilities"].values()]
            for answer in map(answers.get, request["questions"])
        ]

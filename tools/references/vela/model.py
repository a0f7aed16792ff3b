"""What the two forms share: rows, the joining of windows, calibration and the response."""

import functools
import math
import re
from abc import ABC, abstractmethod
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from checkpoints.recipe import read_json
from safetensors.torch import load_file

from ..samples import Json
from .request import Question, Row, read_question, split_state
from .spans import Word, clip, decode, find_words

ALIASES = """unsupported unsupportedclaim unsupportedspan notsupported hallucinated hallucination hallucinatedspan
fabricated fabrication"""


def is_alias(names: list[str]) -> bool:
    return len(names) == 1 and re.sub(r"[\s_-]", "", names[0].lower()) in ALIASES.split()


@dataclass
class Work:
    """One request. Without `runs`, only the sequences and the count of tokens are made."""

    runs: bool
    texts: dict[str, str]
    ids: dict[str, list[int]] = field(default_factory=dict)
    words: dict[str, list[Word]] = field(default_factory=dict)
    sequences: list[list[int]] = field(default_factory=list)
    input_tokens: int = 0
    option_logits: dict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))  # from each window
    word_logits: dict[tuple[str, Word], list[Any]] = field(default_factory=lambda: defaultdict(list))
    windowed: set[str] = field(default_factory=set)

    def part(self, role: str, kept: range) -> list[int]:
        return self.ids[role][kept.start : kept.stop]

    def words_in(self, role: str, kept: range) -> list[Word]:
        return [word for word in self.words[role] if word.token in kept]


class Vela(ABC):
    """It cuts long input as the authors do. The weights are loaded when they are first needed; `dtype` is the
    backbone's."""

    encoder: Any  # a TextEncoder

    def __init__(
        self, folder: Path, device: str = "cpu", max_len: int | None = None, dtype: Any = torch.float32
    ) -> None:
        self.dtype = dtype
        self.folder = folder
        self.device = device
        self.config = read_json(folder / "config.json")
        self.calibration = read_json(folder / "calibration.json")
        self.max_len = max_len or self.config["max_length"]

    @functools.cached_property
    def weights(self) -> dict[str, Any]:
        files = [load_file(path, self.device) for path in self.folder.glob("*.safetensors")]
        return {name: tensor.float() for tensors in files for name, tensor in tensors.items()}

    def backbone_from(self, model: Any, prefix: str) -> Any:
        model.load_state_dict(
            {name.removeprefix(prefix): w for name, w in self.weights.items() if name.startswith(prefix)}, assign=True
        )
        return model.to(self.device, self.dtype).eval()

    def linear(self, name: str, rows: Any) -> Any:
        return torch.nn.functional.linear(rows, self.weights[f"{name}.weight"], self.weights.get(f"{name}.bias"))

    def norm(self, name: str, rows: Any) -> Any:
        return torch.layer_norm(rows, rows.shape[-1:], self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])

    def encode(self, text: str) -> list[int]:
        return list(self.encoder.text(text).ids)

    @abstractmethod
    def run_row(self, work: Work, row: Row) -> None: ...

    def choose_head(self, question: Question) -> str:
        return "router"

    def run(self, request: Json, runs: bool = True) -> tuple[Work, list[Question]]:
        texts, fields = split_state(request["state"])
        questions = [read_question(name, question, texts, fields) for name, question in request["questions"].items()]
        spans = [question for question in questions if question.kind == "span"]
        work = Work(runs, texts)
        for role, text in texts.items():
            encoding = self.encoder.text(text)
            work.ids[role] = encoding.ids
            if any(role in span.roles for span in spans):
                work.words[role] = find_words(text, encoding.offsets)
        for span in spans:
            span.head = self.choose_head(span)
        whole = {role: range(len(ids)) for role, ids in work.ids.items()}
        plain = [question for question in questions if question.kind != "span"]
        with torch.inference_mode():
            for row in [Row(plain, next(iter(spans), None), whole), *(Row([], span, whole) for span in spans[1:])]:
                self.run_row(work, row)
        return work, questions

    def is_pii(self, question: Question) -> bool:
        return question.id == "pii" or set(question.names) <= set(self.calibration["pii_types"])

    def listed_threshold(self, question: Question) -> float:
        listed = self.calibration["thresholds"]
        return float(listed.get(f"{question.kind}:{question.id}", listed[f"{question.kind}:*"]))

    def span_threshold(self, question: Question, tokens: int, count_spans: Any) -> float:
        if question.head == "broad":
            return float(self.calibration["broad_head"]["threshold"])
        if not self.is_pii(question):
            return self.listed_threshold(question)
        anchors = np.log(
            [[each["n_tokens"], each["threshold"]] for each in self.calibration["pii_length_rule"]["anchors"]]
        )
        threshold = math.exp(np.interp(math.log(max(tokens, 1)), *anchors.T))
        gate = self.calibration["pii_sparse_gate"]
        return max(threshold, gate["t_sparse"]) if count_spans(gate["probe_threshold"]) <= gate["K"] else threshold

    def word_probabilities(self, work: Work, question: Question) -> tuple[list[Word], Any]:
        """In float64, [words, labels]."""
        words = work.words[question.roles[0]]
        words = [word for word in words if question.id in work.windowed or (question.id, word) in work.word_logits]
        logits = torch.full((len(words), len(question.options)), -30.0, dtype=torch.float64)
        for index, word in enumerate(words):
            if seen := work.word_logits.get((question.id, word)):
                logits[index] = torch.stack(seen).double().mean(0)
        is_broad = question.head == "broad"
        temperature = (
            self.calibration["broad_head"]["temperature"] if is_broad else self.calibration["temperature"]["span"]
        )
        return words, (logits / temperature).sigmoid().numpy()

    def answer_span(self, response: Json, work: Work, question: Question) -> None:
        text = work.texts[question.roles[0]]
        words, probabilities = self.word_probabilities(work, question)
        spans_at = functools.partial(decode, text, words, probabilities.astype(np.float32), names=question.names)
        threshold = question.fields.get("threshold")
        if threshold is None:
            tokens = len(work.ids[question.roles[0]])
            threshold = self.span_threshold(question, tokens, lambda probe: len(spans_at(probe)) if words else math.inf)
        spans = spans_at(threshold)
        first, last = question.field_range or (0, len(text))
        inside = [index for index, word in enumerate(words) if first <= word.start and word.end <= last]
        response["answers"][question.id] = {"type": "noul", "noul": float(probabilities[inside].max(initial=0))}
        response["spans"][question.id] = clip(spans, text, first, last) if question.field_range else spans
        response["thresholds"][question.id] = threshold
        if "backbone_config" in self.config:
            response["span_heads"][question.id] = question.head

    def answer_options(self, response: Json, work: Work, question: Question) -> None:
        logits = torch.stack(work.option_logits[question.id]).double() / self.calibration["temperature"][question.kind]
        if question.kind == "set":
            labels = dict(zip(question.names, logits.amax(0).sigmoid().tolist(), strict=True))
            threshold = question.fields.get("threshold", self.listed_threshold(question))
            response["answers"] |= {f"{question.id}.{name}": {"type": "noul", "noul": p} for name, p in labels.items()}
            selected = [name for name, p in labels.items() if p > threshold]
            response["sets"][question.id] = {"selected": selected, "probabilities": labels}
            response["thresholds"][question.id] = threshold
            return
        probabilities = logits.mean(0).softmax(0)
        answer = {"type": question.fields["type"], "probabilities": dict(enumerate(probabilities.tolist()))}
        if answer["type"] == "noul":
            yes = probabilities[1]
            if (rule := self.calibration.get("noul_calibration", {})).get("default"):
                yes = (yes.logit(1e-12) / rule["T"] + rule["b"]).sigmoid()
            answer = {"type": "noul", "noul": float(yes)}
        response["answers"][question.id] = answer

    def respond(self, request: Json) -> Json:
        """Without what the protocol derives from the probabilities, such as the confidence."""
        return self.response_of(*self.run(request))

    def response_of(self, work: Work, questions: list[Question]) -> Json:
        usage = {"input_tokens": work.input_tokens, "output_tokens": 0}
        response: Json = {"answers": {}, "usage": usage, "spans": {}, "span_heads": {}, "sets": {}, "thresholds": {}}
        for question in questions:
            (self.answer_span if question.kind == "span" else self.answer_options)(response, work, question)
        return {key: value for key, value in response.items() if value}

"""The 0.8B, 4B and 9B: each question's block is run as a whole sequence after the state."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import torch
from tokenizers import Tokenizer
from transformers import Qwen3_5TextConfig, Qwen3_5TextModel

from ..control_tokens import TextEncoder
from .model import Vela, Work, is_alias
from .request import Question, Row, Slices, text_of

CLOSE = "\n</segment>\n"
SINGLE_END = "\n\nSelect the single option best supported by the context and instructions.\nDecision:"
ENDS = {
    "choice": SINGLE_END,
    "score": SINGLE_END,
    "set": "\n\nSelect every option supported by the context and instructions.\nDecision:",
    "span": "\n\nMark every span of the target text that carries one of the labels.\nSpans:",
}


class VelaDecoder(Vela):
    @functools.cached_property
    def encoder(self) -> TextEncoder:
        return TextEncoder(Tokenizer.from_file(str(self.folder / "tokenizer.json")), tags=True)

    @functools.cached_property
    def backbone(self) -> Any:
        return self.backbone_from(Qwen3_5TextModel(Qwen3_5TextConfig(**self.config["backbone_config"])), "backbone.")

    def choose_head(self, question: Question) -> str:
        suits_router = (
            question.id in ("halu", "toxic")
            or self.is_pii(question)
            or is_alias(question.names)
            or not (self.folder / "broad_head.safetensors").exists()
            or set(question.names) in map(set, self.calibration["broad_head"]["router_label_sets"])
        )
        return str(question.fields.get("head") or ("router" if suits_router else "broad"))

    def pieces(self, question: Question) -> list[list[int]]:
        """The heading, each option, and the end."""
        options = question.options + [("[ABS]", "None of the shown options applies.")] * (question.kind == "choice")
        tag, title = ("label", "Labels") if question.kind == "span" else ("option", "Options")
        if (
            tag == "label"
            and question.head == "router"
            and is_alias(question.names)
            and question.names != ["unsupported"]
        ):
            options = [("unsupported", self.calibration["halu_schema"]["labels"]["unsupported"])]
        heading = (
            f"\n\nTask type: {question.kind}\nTarget: {', '.join(question.roles)}\nQuestion:\n{question.text}\n{title}:"
        )
        texts = [f"\n<{tag}>\n{text_of({'key': name, 'description': text})}\n</{tag}>" for name, text in options]
        return [self.encode(text) for text in [heading, *texts, ENDS[question.kind]]]

    def opening(self, role: str) -> list[int]:
        return self.encode(f'<segment role="{role}">\n')

    def prefix(self, work: Work, slices: Slices) -> list[int]:
        parts = [self.opening(role) + work.part(role, kept) + self.encode(CLOSE) for role, kept in slices.items()]
        return sum(parts, self.encode("Context:\n"))

    def is_repeated(self, row: Row) -> bool:
        return bool(row.span and len(row.slices[row.span.roles[0]]) <= self.config["span_layout"]["hybrid_rmax"])

    def fit(self, work: Work, row: Row) -> Slices:
        cost = sum(sum(map(len, pieces)) + len(pieces) - 1 for pieces in map(self.pieces, row.plain))
        overhead = len(self.prefix(work, dict.fromkeys(row.slices, range(0))))
        if row.span:
            (role,) = row.span.roles
            heading, *labels, end = self.pieces(row.span)
            cost += sum(len(label) + 1 for label in labels)
            overhead += len(heading + end)
            if self.is_repeated(row):
                overhead += len(self.encode("\n\nText:\n") + self.opening(role) + self.encode(CLOSE))
                overhead += min(len(row.slices[role]), max(0, self.max_len - overhead) // 2)
        return row.fit(cost, max(64, self.max_len - overhead))

    def run_block(self, work: Work, prefix: list[int], pieces: list[list[int]]) -> Any:
        """Each piece's hidden rows."""
        ids = [*prefix, *itertools.chain(*pieces)]
        work.sequences.append(ids)
        work.input_tokens += len(ids) - len(prefix)
        if not work.runs:
            return None
        hidden = self.backbone(input_ids=torch.tensor([ids], device=self.device), use_cache=False).last_hidden_state
        return hidden[0, len(prefix) :].float().split(list(map(len, pieces)))

    def pair_logits(self, names: list[str], left: Any, right: Any) -> Any:
        key, query, left_mlp, right_mlp, scalar = (functools.partial(self.linear, name) for name in names)
        mixed = torch.nn.functional.gelu(left_mlp(left)[:, None] + right_mlp(right))
        return key(left) @ query(right).T / mixed.shape[-1] ** 0.5 + scalar(mixed)[..., 0]

    def run_question(self, work: Work, prefix: list[int], question: Question) -> None:
        if not (hidden := self.run_block(work, prefix, self.pieces(question))):
            return
        options = self.norm(
            "head.candidate_norm", torch.stack([rows[-1] for rows in hidden[1:][: len(question.options)]])
        )
        names = [f"head.{name}" for name in ("key", "query", "candidate_mlp", "query_mlp", "scalar")]
        logits = self.pair_logits(names, options, self.norm("head.query_norm", hidden[-1][-1:]))[:, 0]
        work.option_logits[question.id].append((logits + self.weights["set_bias"] * (question.kind == "set")).cpu())

    def run_span(self, work: Work, prefix: list[int], question: Question, kept: range) -> None:
        (role,) = question.roles
        *start, end = self.pieces(question)
        repeat = [self.encode("\n\nText:\n") + self.opening(role), work.part(role, kept), self.encode(CLOSE)]
        if not (hidden := self.run_block(work, prefix, [*start, *repeat, end])):
            return
        head = "span_broad" if question.head == "broad" else "span2"
        words = work.words_in(role, kept)
        rows = self.norm(f"{head}.wn", hidden[-3][[word.token - kept.start for word in words]])
        labels = self.norm(f"{head}.ln", torch.stack([piece.mean(0) for piece in hidden[1 : len(start)]]))
        slots = self.weights[f"{head}.slot.weight"]
        labels = labels + slots[[min(index, len(slots) - 1) for index in range(len(labels))]]
        labels = labels - labels.mean(0) * (len(labels) > 1)
        logits = self.pair_logits([f"{head}.{letter}" for letter in "KQMNv"], rows - rows.mean(0), labels)
        for word, own in zip(words, logits.cpu(), strict=True):
            work.word_logits[question.id, word].append(own)

    def windows(self, firsts: list[int], length: int) -> Iterator[range]:
        size, stride = self.config["span_layout"]["window"], self.config["span_layout"]["stride"]
        start = min(firsts, default=0)
        while start + size < length:
            end = max((first for first in firsts if start < first < start + size), default=start + size)
            yield range(start, end)
            start = min((first for first in firsts if start + stride <= first < end), default=end)
        yield range(start, length)

    def run_row(self, work: Work, row: Row) -> None:
        slices = self.fit(work, row)
        prefix = self.prefix(work, slices)
        work.input_tokens += len(prefix)
        for question in row.plain:
            self.run_question(work, prefix, question)
        if not row.span:
            return
        (role,) = row.span.roles
        if self.is_repeated(row):
            self.run_span(work, prefix, row.span, slices[role])
            return
        work.input_tokens += sum(map(len, self.pieces(row.span)))
        work.windowed.add(row.span.id)
        for window in self.windows([word.token for word in work.words[role]], len(row.slices[role])):
            self.run_row(work, Row([], row.span, row.slices | {role: window}))

"""The 0.3B: all questions in one sequence."""

import functools
import json
from dataclasses import replace
from typing import Any

import torch
from checkpoints.recipe import read_json
from tokenizers import Tokenizer
from transformers import ModernBertConfig, ModernBertModel

from ..control_tokens import TextEncoder
from .model import Vela, Work
from .request import Question, Row, Slices


class VelaEncoder(Vela):
    @functools.cached_property
    def encoder(self) -> TextEncoder:
        content = read_json(self.folder / "tokenizer.json")
        kept = [token for token in content["added_tokens"] if token["content"] not in self.config["marker_ids"]]
        return TextEncoder(Tokenizer.from_str(json.dumps(content | {"added_tokens": kept})), tags=False)

    @functools.cached_property
    def backbone(self) -> Any:
        config = ModernBertConfig(**json.loads(json.dumps(self.config["encoder_config"])))
        return self.backbone_from(ModernBertModel(config), "encoder.")

    def block(self, question: Question) -> list[int]:
        markers = self.config["marker_ids"]
        ids = [] if question.kind == "span" else [markers["[Q]"], *self.encode(question.text)]
        for name, description in question.options:
            ids.append(markers["[E]" if question.kind == "span" else "[O]"])
            ids += self.encode(f"{name}: {description}" if description else name)
        return ids + [markers["[ABS]"]] * (question.kind == "choice")

    def schema(self, row: Row) -> list[int]:
        return [token for question in [*row.plain, row.span] if question for token in self.block(question)]

    def unit(self, rows: Any) -> Any:
        return torch.nn.functional.normalize(rows, dim=-1)

    def project(self, name: str, rows: Any) -> Any:
        return self.linear(name, self.norm("norm", rows))

    def option_logits(self, question: Any, options: Any, pool: Any) -> Any:
        joined = self.unit(self.project("w_o", options) + self.project("w_q", question))
        cosine = joined @ self.unit(self.project("w_p", pool)) / self.weights["log_tau"].exp()
        mlp = self.linear("cls_mlp.3", self.linear("cls_mlp.0", options).relu())[:, 0]
        return {"cosine": cosine, "mlp": mlp, "both": cosine + mlp}[self.config["readout"]].cpu()

    def run_sequence(self, work: Work, row: Row, slices: Slices) -> None:
        markers = self.config["marker_ids"]
        ids = [self.config["bos_token_id"], *self.schema(row), markers["[SEP_SCHEMA]"]]
        starts, ends = {}, {}
        for role, kept in slices.items():
            starts[role] = len(ids)
            ids += [markers[f"[SEG_{role}]"], *work.part(role, kept)]
            ends[role] = len(ids)
        ids.append(self.config["eos_token_id"])
        work.sequences.append(ids)
        work.input_tokens += len(ids)
        if not work.runs:
            return
        tokens = torch.tensor(ids, device=self.device)
        hidden = self.backbone(input_ids=tokens[None]).last_hidden_state[0].float()
        asking, options, labels = (hidden[tokens == markers[name]] for name in ("[Q]", "[O]", "[E]"))
        groups = options.split([len(question.options) for question in row.plain])
        for question, own, group in zip(row.plain, asking, groups, strict=True):
            pool = hidden[starts[question.roles[0]] : ends[question.roles[-1]]].mean(0)
            work.option_logits[question.id].append(self.option_logits(own, group, pool))
        if row.span:
            (role,) = row.span.roles
            words = work.words_in(role, slices[role])
            rows = hidden[[starts[role] + 1 + word.token - slices[role].start for word in words]]
            cosines = self.unit(self.project("w_t", rows)) @ self.unit(self.project("w_e", labels)).T
            for word, logits in zip(words, (cosines / self.weights["log_tau_span"].exp()).cpu(), strict=True):
                work.word_logits[row.span.id, word].append(logits)

    def run_row(self, work: Work, row: Row) -> None:
        cost = len(self.schema(row))
        fitted = row.fit(cost, self.max_len)
        role, *others = row.span.roles if row.span else row.read_roles
        if others or fitted[role] == row.slices[role]:
            self.run_sequence(work, row, fitted)
            return
        length, kept = len(row.slices[role]), len(fitted[role])
        overlap = min(self.config["window_overlap"], kept // 4)
        work.windowed |= {row.span.id} if row.span else set()
        for start in range(0, max(1, length - overlap), max(1, kept - overlap)):
            window = replace(row, slices=row.slices | {role: range(start, min(length, start + kept))})
            self.run_sequence(work, row, window.fit(cost, self.max_len))
            if start + kept >= length:
                break

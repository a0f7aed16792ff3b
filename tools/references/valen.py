"""Valen's preview on Transformers and PEFT. An image is the state {"image": data URL}."""

import functools
from pathlib import Path
from typing import Any

import torch
from checkpoints.recipe import read_json
from transformers import AutoImageProcessor

from .adapters import base_folder, checked
from .control_tokens import TextEncoder, tokenizer_as_trained
from .decoder import options_of
from .pictures import opened
from .samples import Json, text_of
from .scorer import Scorer, TokenSequence, point

BASE = "Qwen/Qwen3.5-2B", "15852e8c16360a2fea060d615a32b45270f8a8fc"
PAD = "<|image_pad|>"
SIDES = {"true": "True / 是：满足问题中的条件。", "false": "False / 否：不满足问题中的条件。"}


class Valen(Scorer):
    def __init__(self, folder: Path, device: str = "cpu", dtype: Any = torch.float32) -> None:
        super().__init__(folder, device, dtype)
        self.base = base_folder(
            folder, read_json(folder / "config.json").get("base_model_name_or_path", BASE[0]), BASE[1]
        )
        self.encoder = TextEncoder(tokenizer_as_trained(self.base), tags=True)

    @functools.cached_property
    def weights(self) -> Any:
        return torch.load(self.folder / "checkpoint.pt", map_location="cpu")["weights"]

    def load(self) -> Any:
        from peft import LoraConfig, get_peft_model

        model = self.load_qwen(self.base)
        config = LoraConfig(r=32, lora_alpha=64, target_modules="all-linear")
        model.language_model = get_peft_model(model.language_model, config)
        tuned = {
            name.removeprefix("backbone."): tensor
            for name, tensor in self.weights.items()
            if name.startswith("backbone.")
        }
        if strays := model.load_state_dict(tuned, strict=False).unexpected_keys:
            raise ValueError(f"the model has no {strays}")
        return checked(model)

    def encode(self, text: str) -> list[int]:
        return self.encoder.text(text).ids

    def picture(self, request: Json) -> Any:
        state = request["state"]
        if not (isinstance(state, dict) and str(state.get("image")).startswith("data:")):
            return {}
        processor = AutoImageProcessor.from_pretrained(self.base)
        return processor(images=[opened(state["image"])], min_pixels=65536, max_pixels=1048576, return_tensors="pt")

    def state_ids(self, request: Json) -> list[int]:
        content = self.encoder.quote(text_of(request["state"]).strip())
        if picture := self.picture(request):
            content = f"<|vision_start|>{PAD * int(picture['image_grid_thw'].prod() // 4)}<|vision_end|>"
        return self.encoder.layout(f"<|im_start|>user\n{content}<|im_end|>\n").ids

    def question_sequences(self, request: Json, question: Json) -> list[TokenSequence]:
        kind, options = question["type"], options_of(question)
        if kind == "noul":
            given = dict(zip(["false", "true"], [text for _, text in options], strict=True))
            options = [(side, usual if given[side] is None else given[side]) for side, usual in SIDES.items()]
            kind = "noul" if all(text is None for text in given.values()) else "choice"
        listed = [f"{name}: {name if text is None else text_of(text)}" for name, text in options]
        sequences = []
        for candidates in [[text_of(text)] for _, text in options] if kind == "score" else [listed]:
            ids = self.state_ids(request) + self.encoder.layout("<|im_start|>user\n").ids
            ids += self.encode(f"Task: {kind}\nQuestion: {text_of(question.get('instructions'))}\nCandidates:\n")
            reads = []
            for candidate in candidates:
                ids += self.encode(candidate)
                reads.append(len(ids) - 1)
                ids += self.encode("\n")
            ids += self.encode("Decision:")
            sequences.append(TokenSequence(ids, [*reads, len(ids) - 1]))
        return sequences

    def logits(self, request: Json, question: Json, sequences: list[TokenSequence]) -> Any:
        key, query = ((self.weights[f"head.{name}.weight"],) for name in ("candidate", "decision"))
        parts = []
        for sequence in sequences:
            inputs = dict(self.picture(request))
            if inputs:
                inputs["mm_token_type_ids"] = (torch.tensor([sequence.ids]) == self.encoder.layout(PAD).ids[0]).long()
            parts.append(point(self.hidden(sequence, **inputs), key, query))
        return parts[0].flip(0) if question["type"] == "noul" else torch.cat(parts)

    def input_tokens(self, request: Json) -> int:
        state = len(self.state_ids(request))
        return state + sum(len(sequence.ids) - state for sequence in self.sequences(request))

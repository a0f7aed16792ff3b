"""OmniJev's sequences and heads, on Transformers and PEFT. Each option's sequence is run whole."""

import functools
import json
import os
from pathlib import Path
from typing import Any

import torch
from torch.nn.functional import gelu, linear, softplus

from .adapters import base_of
from .control_tokens import tokenizer_as_trained
from .cua_s1 import BASE
from .decoder import Network, Prompt, options_of
from .multimodal import MARKER, Multimodal
from .samples import Json, text_of


def region_text(region: Json) -> str:
    return f"region [{','.join(str(round(corner)) for corner in region['box'])}]"


def option_texts(question: Json) -> list[str]:
    if question["type"] == "noul":
        return [region_text(question["region"]) if "region" in question else ""]
    texts = []
    for name, value in options_of(question):
        if isinstance(value, dict) and "region" in value:
            texts.append(region_text(value["region"]))
        elif question["type"] == "score":
            texts.append(str(value))
        else:
            texts.append(name if value in (None, "") else f"{name}: {value}")
    return [text[:200] for text in texts]


def calibrated(shares: Any, temperature: float) -> Any:
    powers = shares.clamp(min=1e-9) ** (1 / temperature)
    return powers / powers.sum()


class OmniJev(Multimodal):
    """Takes the authors' state, {"images": [URL]}."""

    pixel_range = 65536, 602112

    def base_folder(self) -> Path:
        return base_of(self.folder, BASE)

    @functools.cached_property
    def tokenizer(self) -> Any:
        return tokenizer_as_trained(self.folder)

    @functools.cached_property
    def heads(self) -> Json:
        files = [
            torch.load(self.folder / name, map_location="cpu", weights_only=True) for name in ("head.pt", "ord.pt")
        ]
        return {name: tensor.double() for file in files for name, tensor in file.items()}

    def load(self) -> Network:
        network = Network(self.base_folder(), self.device, self.dtype, self.folder if self.adapted else None, True)
        embedding = network.model.resize_token_embeddings(len(self.tokenizer), mean_resizing=False)
        embedding.weight.data[-2:] = torch.load(self.folder / "new_tok_emb.pt", map_location="cpu", weights_only=True)
        return network

    def without_images(self, request: Json) -> tuple[Json, list[str]]:
        return request, request["state"]["images"]

    def question_prompts(self, request: Json, question: Json) -> list[Prompt]:
        quote = self.encoder.quote
        turn = {"role": "user", "content": MARKER + quote(text_of(question.get("instructions")))}
        start = self.tokenizer.apply_chat_template([turn], tokenize=False, add_generation_prompt=True)
        return [
            Prompt(self.encode_layout(f"{start}<|opt|>{quote(text)}<|/opt|>"), []) for text in option_texts(question)
        ]

    def layer(self, name: str, values: Any) -> Any:
        return linear(values, self.heads[f"{name}.weight"], self.heads[f"{name}.bias"])

    def mlp(self, name: str, values: Any) -> Any:
        return self.layer(f"{name}.2", gelu(self.layer(f"{name}.0", values)))

    def run_sequence(self, prompt: Prompt) -> tuple[Any, Any, Any]:
        """The question's vector, the option's, and its features, where the fourth is still its likelihood."""
        ids = self.show(prompt).ids
        opening = ids.index(self.encode_layout("<|opt|>")[0])
        words = ids[opening + 1 : -1]
        with torch.inference_mode():
            output = self.network.model(
                **self.model_inputs(prompt), logits_to_keep=len(words) + 3, output_hidden_states=True, use_cache=False
            )
        hidden, shares = output.hidden_states[-1][0].cpu().double(), output.logits[0].cpu().double().log_softmax(-1)
        count = len(words)
        total = float(sum(shares[1 + index, word] for index, word in enumerate(words)))
        features = (
            [total / 10, total / count, count / 10, total, shares[0, words[0]], 1] if words else [0, 0, 0, -1e4, 0, 0]
        )
        return hidden[opening - 1], hidden[-1], torch.tensor(features, dtype=torch.float64)

    def shares(self, request: Json, question: Json) -> Any:
        """A choice's last is that of abstaining."""
        kind, meta = question["type"], json.loads((self.folder / "head_meta.json").read_bytes())
        sequences = map(self.run_sequence, self.question_prompts(request, question))
        asked, options, features = map(torch.stack, zip(*sequences, strict=True))
        temperature = meta["temperatures"][kind]
        if kind == "score":
            steps = self.mlp("cut", options)[:, 0]
            up_to = (torch.cat([steps[:1], softplus(steps[1:])]).cumsum(0) - self.mlp("z", asked[0])).sigmoid()
            up_to[-1] = 1
            levels = up_to.diff(prepend=up_to.new_zeros(1)).clamp(min=1e-8)
            return calibrated(levels / levels.sum(), temperature)
        features[:, 3] = features[:, 3].log_softmax(0)
        gate, tau = self.mlp("que", asked[0]).tanh(), self.heads["log_tau"][int(kind == "choice")].exp()
        mixed = self.mlp("opt", options) * gate + self.layer("feat", features)
        logits = (self.layer("score", mixed) + self.layer("feat_lin", features))[:, 0] / tau
        if kind == "noul":
            yes = ((logits + meta["biases"]["noul"]) / temperature).sigmoid()
            return torch.cat([1 - yes, yes])
        return calibrated(torch.cat([logits, self.layer("abstain", gate) / tau]).softmax(0), temperature)

    def question_probabilities(self, request: Json, question: Json) -> Any:
        shares = self.shares(request, question)
        return shares[:-1] / shares[:-1].sum() if question["type"] == "choice" else shares

    def input_tokens(self, request: Json) -> int:
        sequences = [prompt.ids for prompt in self.prompts(request)]
        opening = self.encode_layout("<|opt|>")[0]
        common = len(os.path.commonprefix([sequence[: sequence.index(opening) - 1] for sequence in sequences]))
        return common + sum(len(sequence) - common for sequence in sequences)

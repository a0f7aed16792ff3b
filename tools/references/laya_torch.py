"""Laya's network from Transformers' ModernBERT and PyTorch's own layers, for machines without the `laya` package.

It takes sequences as `onepass inspect --sequences` prints them.
"""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import nn
from transformers import ModernBertConfig, ModernBertModel
from transformers.initialization import no_init_weights

KINDS = ("choice", "score", "noul")


class LayaTorch:
    def __init__(self, folder: Path, device: str = "cpu") -> None:
        self.config = json.loads((folder / "rl_agent_config.json").read_bytes())
        self.device = device
        encoder = ModernBertConfig.from_pretrained(folder / "encoder")
        width = encoder.hidden_size
        with no_init_weights():
            layers = [
                nn.TransformerEncoderLayer(width, max(1, width // 64), 4 * width, batch_first=True, norm_first=True)
                for _ in range(self.config["head_layers"])
            ]
            scorer = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.GELU(), nn.Linear(width, 1))
            self.network = nn.ModuleDict(
                {
                    "encoder": ModernBertModel(encoder),
                    "type_emb": nn.Embedding(len(KINDS), width),
                    "head": nn.ModuleDict({"layers": nn.ModuleList(layers)}),
                    "scorer": scorer,
                }
            )
        tensors = load_file(folder / "model.safetensors")
        used = {name: value for name, value in tensors.items() if not name.startswith(("act_head.", "temperature"))}
        self.network.load_state_dict(used)
        self.network.to(device, torch.float32).eval()

    def logits(self, ids: list[int], markers: list[int], kind: int) -> Any:
        """A tensor of one logit for each marker. `kind` is the sequence's tag."""
        network = self.network
        with torch.inference_mode():
            hidden = network.encoder(input_ids=torch.tensor([ids], device=self.device)).last_hidden_state
            hidden = hidden + network.type_emb.weight[kind]
            for layer in network.head.layers:
                hidden = layer(hidden)
            return network.scorer(hidden[0, markers])[:, 0].cpu()

    def temperature(self, kind: int, options: int) -> float:
        bucket = "2" if options <= 2 else "3-5" if options <= 5 else "6-10" if options <= 10 else "11+"
        general = self.config.get("temperature", [1, 1, 1])[kind]
        temperature = self.config.get("temperature_by_options", {}).get(f"{KINDS[kind]}:{bucket}", general)
        return min(max(float(temperature), 0.5), 5.0)

    def probabilities(self, ids: list[int], markers: list[int], kind: int) -> list[float]:
        """In the order of the markers, which is the options' unless the question has an `option_order`."""
        logits = self.logits(ids, markers, kind).double()
        return list((logits / self.temperature(kind, len(markers))).softmax(-1).tolist())

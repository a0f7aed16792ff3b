"""The authors' `decider-ai` package. Its public call rounds to 4 decimals, so this uses its private ones."""

from pathlib import Path
from typing import Any

import torch
from decider.infer import Decider
from decider.prompt import letter_ids
from decider.systemone import combine_isolated, unique_tokens
from decider.temperature import for_items

from .control_tokens import TextOnlyTokenizer, tokenizer_as_trained
from .decider_torch import DEFAULT_QUESTION
from .decoder import Prompt
from .samples import Json


class DeciderPackage:
    def __init__(self, folder: Path, device: str = "cpu", dtype: Any = torch.float32) -> None:
        self.decider = Decider(str(folder), device=device, dtype=dtype, use_graphs=False)
        self.decider.m.tok = TextOnlyTokenizer(tokenizer_as_trained(folder), tags=True)
        self.decider.neutralize_none = False  # as the package's server has it
        if self.decider.name == "decider-dev":
            raise ValueError(f"the package did not read {folder}/decider_config.json")

    def lay_out(self, request: Json) -> tuple[Any, Any]:
        """The package refuses most questions without instructions, so those get the sentence that it gives the rest."""
        questions = {
            name: question | {"instructions": DEFAULT_QUESTION}
            if question.get("instructions", question.get("question", "")) == ""
            else question
            for name, question in request["questions"].items()
        }
        _, index, rows = self.decider._system_one_items(request["state"], questions, request.get("independent", True))
        return index, rows

    def prompts(self, request: Json) -> list[Prompt]:
        labels = letter_ids(self.decider.m.tok)
        return [
            Prompt(row["ids"][: slot + 1], labels[:count])
            for row in self.lay_out(request)[1]
            for slot, count in zip(row["slots"], row["nopts"], strict=True)
        ]

    def probabilities(self, request: Json) -> list[list[float]]:
        index, rows = self.lay_out(request)
        temperatures = for_items(self.decider.T, self.decider.T_by_type, rows)
        shares = self.decider._system_one_probs(rows, "state_first", temperature=temperatures)
        counts = [count for row in rows for count in row["nopts"]]
        return [
            combine_isolated([row[1] for row in shares[first : first + size]])[0]
            if form == "iso"
            else shares[first][: counts[first]]
            for _, form, first, size in index
        ]

    def input_tokens(self, request: Json) -> int:
        return int(unique_tokens(self.lay_out(request)[1]))

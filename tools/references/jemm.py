"""JEMM's prompt and readout, on Transformers and PEFT."""

import json
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from .adapters import base_of
from .decoder import Network, Prompt, options_of
from .multimodal import Multimodal
from .samples import Json

BASE = "Qwen/Qwen3.8-27B", "1d4bf0f2ff6012fd82039f2fa52739d0dd7c60c0"
LABELS = ascii_uppercase + "012345"
SYSTEM = (
    "Choose the best available candidate for the question using only the supplied state. "
    "Return exactly one candidate label."
)


def flat(value: Any) -> str:
    return " ".join(str(value).split())


def described(value: Any) -> str:
    if isinstance(value, dict):
        return str(value.get("description", ""))
    return "" if value is None else str(value)


def tool_of(value: Any) -> Any:
    if not (isinstance(value, dict) and isinstance(value.get("action"), dict) and "tool_name" in value["action"]):
        return None
    try:
        tool = json.loads(described(value))
    except ValueError:
        return None
    return tool if isinstance(tool, dict) and "name" in tool else None


def tool_text(tool: Json) -> str:
    description = flat(tool.get("description", ""))
    parameters = tool["parameters"] if isinstance(tool.get("parameters"), dict) else {}
    entries = parameters["properties"] if isinstance(parameters.get("properties"), dict) else parameters
    required = parameters["required"] if isinstance(parameters.get("required"), list) else []
    shown = []
    for key, entry in entries.items():
        if isinstance(entry, dict):
            preset = "" if entry.get("default") in (None, "") else f"={flat(entry['default'])[:24]}"
            shown.append(key + "*" * (key in required) + preset)
        elif key not in ("properties", "required", "type"):
            shown.append(key)
    return flat(tool["name"]) + f" — {description}" * bool(description) + f" | params: {', '.join(shown)}" * bool(shown)


def candidates_of(question: Json) -> list[str]:
    """In label order. A choice's option without a description shows its name, where the authors show nothing."""
    options = options_of(question)
    if question["type"] == "noul":
        return [flat(described(value) or name) for name, value in reversed(options)]
    if question["type"] == "score":
        return [flat(described(value) or f"level {name}") for name, value in options]
    return [
        tool_text(tool_of(value)) if tool_of(value) else flat(name if value is None else described(value))
        for name, value in options
    ]


class Jemm(Multimodal):
    def base_folder(self) -> Path:
        return base_of(self.folder, BASE)

    def load(self) -> Network:
        return Network(self.base_folder(), self.device, self.dtype, self.folder if self.adapted else None, True)

    def question_prompts(self, request: Json, question: Json) -> list[Prompt]:
        state = request["state"]
        state = state if isinstance(state, str) else json.dumps(state, ensure_ascii=False, separators=(",", ":"))
        candidates = candidates_of(question)
        lines = "\n".join(f"{LABELS[index]}) {text}" for index, text in enumerate(candidates))
        user = (
            f"State:\n{state.strip()}\n\nQuestion: {flat(question.get('instructions', ''))}\n\n"
            f"Candidates:\n{lines}\n\nAnswer with exactly one candidate label."
        )
        labels = [self.encode(label)[0] for label in LABELS[: len(candidates)]]
        return [Prompt(self.chat(SYSTEM, user, thinking=False), labels)]

    def question_probabilities(self, request: Json, question: Json) -> Any:
        config = json.loads((self.folder / "decision_config.json").read_bytes())
        temperature = config.get("mm_temperature" if self.urls else "temperature", config["temperature"])
        shares = (self.logits(self.question_prompts(request, question)[0]) / temperature).softmax(-1)
        return shares.flip(0) if question["type"] == "noul" else shares

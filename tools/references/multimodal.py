"""The decoders' references on requests with images: Transformers' own processor, vision encoder and positions."""

import functools
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoImageProcessor, AutoModelForImageTextToText

from .cua_s1 import CuaS1
from .decider_torch import DeciderTorch
from .decoder import DecoderReference, Network, Prompt
from .jev_vl import JevVl
from .pictures import opened
from .qwen35 import ZeroShotQwen
from .samples import Json

MARKER = "<|vision_start|><|image_pad|><|vision_end|>"
SPOT = "\ufdd1"  # a noncharacter that holds an image's place in a text


@dataclass(frozen=True)
class Shown(Prompt):
    """Its ids have a pad for each of the images' tokens."""

    inputs: Any = None  # the processor's


class Multimodal(DecoderReference):
    """Takes images in the request's list "images", and puts them first in the user's turn."""

    pixel_range: tuple[int, int] | None = None  # in place of the processor's own
    urls: list[str]  # of the request at hand

    def processor_folder(self) -> Path:
        return self.base_folder()

    @functools.cached_property
    def processor(self) -> Any:
        return AutoImageProcessor.from_pretrained(self.processor_folder())

    def load(self) -> Network:
        return Network(self.folder, self.device, self.dtype, with_vision=True)

    def user_turn(self, text: str) -> str:
        return MARKER * len(self.urls) + super().user_turn(text)

    def without_images(self, request: Json) -> tuple[Json, list[str]]:
        return request, request.get("images", [])

    def show(self, prompt: Prompt) -> Shown:
        if isinstance(prompt, Shown):
            return prompt
        if not self.urls:
            return Shown(prompt.ids, prompt.labels)
        limits = dict(zip(["min_pixels", "max_pixels"], self.pixel_range or [], strict=False))
        inputs = self.processor(images=list(map(opened, self.urls)), return_tensors="pt", **limits)
        counts = iter((inputs["image_grid_thw"].prod(-1) // 4).tolist())
        pad = self.encode_layout(MARKER)[1]
        ids = [copy for token in prompt.ids for copy in [token] * (next(counts) if token == pad else 1)]
        return Shown(ids, prompt.labels, inputs)

    def model_inputs(self, prompt: Prompt) -> dict[str, Any]:
        shown = self.show(prompt)
        inputs = {"input_ids": torch.tensor([shown.ids])}
        if shown.inputs:
            inputs |= {
                **shown.inputs,
                "mm_token_type_ids": (inputs["input_ids"] == self.encode_layout(MARKER)[1]).long(),
            }
        return {name: tensor.to(self.device) for name, tensor in inputs.items()}

    def logits(self, prompt: Prompt) -> Any:
        with torch.inference_mode():
            output = self.network.model(**self.model_inputs(prompt), logits_to_keep=1, use_cache=False)
        return output.logits[0, -1, prompt.labels].cpu().double()

    def prompts(self, request: Json) -> list[Prompt]:
        request, self.urls = self.without_images(request)
        return [self.show(prompt) for prompt in super().prompts(request)]

    def probabilities(self, request: Json) -> list[list[float]]:
        request, self.urls = self.without_images(request)
        return super().probabilities(request)


class MultimodalQwen(Multimodal, ZeroShotQwen):
    pass


class MultimodalCua(Multimodal, CuaS1):
    def load(self) -> Network:
        adapter = self.folder / "multimodal" if self.adapted else None
        return Network(self.base_folder(), self.device, self.dtype, adapter, with_vision=True)

    def screen(self, request: Json) -> str:
        return "The current screenshot is attached." + (f"\n\n{super().screen(request)}" if request["state"] else "")


class MultimodalJev(Multimodal, JevVl):
    """Takes {"image": URL} among the items of the state."""

    def load(self) -> Network:
        return JevVl.load(self)

    def encode(self, text: str) -> list[int]:
        return self.encode_layout(self.encoder.quote(text).replace(SPOT, MARKER))

    def without_images(self, request: Json) -> tuple[Json, list[str]]:
        urls = [item["image"] for item in request["state"] if isinstance(item, dict)]
        return request | {"state": [SPOT if isinstance(item, dict) else item for item in request["state"]]}, urls


class MultimodalDecider(Multimodal, DeciderTorch):
    """Takes `assets`, which the authors' package places."""

    pixel_range = 65536, 768 * 768

    def processor_folder(self) -> Path:
        return self.folder / "vision"

    def load(self) -> Network:
        from safetensors.torch import load_file

        network = Network(self.folder, self.device, self.dtype)
        config = AutoConfig.from_pretrained(self.folder / "vision")
        whole = AutoModelForImageTextToText.from_config(config, dtype=self.dtype)
        vision = load_file(self.folder / "vision" / "visual.safetensors")
        whole.model.visual.load_state_dict({name.removeprefix("model.visual."): vision[name] for name in vision})
        whole.model.language_model, whole.lm_head = network.model.model, network.model.lm_head
        network.model = whole.to(self.device).eval()
        return network

    def without_images(self, request: Json) -> tuple[Json, list[str]]:
        from decider.images import place_images
        from decider.systemone import render_state
        from decider.vision_reader import reference_text

        files = {key: asset["data_base64"] for key, asset in request["assets"].items()}
        state, urls = place_images(render_state(request["state"]), request["questions"], files, 8, reference_text)
        return request | {"state": state}, urls

    def prompt(self, state: Any, text: str, options: list[str]) -> Prompt:
        prompt = super().prompt(state, text, options)
        return replace(prompt, ids=self.encode_layout(MARKER * len(self.urls)) + prompt.ids)

    def input_tokens(self, request: Json) -> int:
        return DecoderReference.input_tokens(self, request)


MULTIMODAL: dict[str, type[Multimodal]] = {
    "cua-s1-4b": MultimodalCua,
    "decider-2b": MultimodalDecider,
    "jev-27b-vl": MultimodalJev,
    "qwen3.5-0.8b": MultimodalQwen,
}

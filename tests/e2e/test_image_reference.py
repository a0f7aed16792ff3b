"""The decoders on images, against Transformers with unmerged PEFT adapters in FP32."""

import functools
import shutil

import pytest
from comparisons import (
    DEVICES,
    EXACT,
    PRECISIONS,
    assert_agrees_on,
    assert_same_prompts,
    difference_from,
    probabilities_by,
    use_one_torch_thread,
)
from family_tools import DECODERS, queues
from harness import serve
from image_tools import QUESTIONS, carrying, prepare
from references.pictures import data_url, picture
from references.samples import largest_difference

pytestmark = pytest.mark.reference

# Wide, tall, enlarged and already of its target's size; the same one twice; and one that Decider scales down.
SIZES = [[(383, 257)], [(120, 500), (40, 30)], [(256, 256), (300, 200), (256, 256)], [(290, 250)] * 4]
LARGE = [(1280, 720)]


@functools.cache
def multimodal_reference(name, folder):
    from references.multimodal import MULTIMODAL

    use_one_torch_thread()
    return MULTIMODAL[name](folder)


def requests_for(name, sizes=SIZES):
    requests = []
    for index, group in enumerate(sizes):
        images = [picture(*size, seed=place * (len(group) == 4)) for place, size in enumerate(group)]
        questions = dict(list(QUESTIONS.items())[index % 2 :][:2])
        requests.append(carrying(name, images, "The pump's page." * (index % 2), questions))
    return requests


@pytest.mark.parametrize("name", DECODERS)
def test_ids(checkpoint, name):
    assert_same_prompts(
        multimodal_reference(name, checkpoint(name)), checkpoint(name), requests_for(name, [*SIZES, LARGE])
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", DECODERS)
def test_probabilities_and_usage_with_one_to_four_images(checkpoint, name, device):
    requests = requests_for(name)
    if name == "cua-s1-4b":  # in rounds
        requests[0]["questions"]["wide"] = {"type": "choice", "instructions": "Which?", "criteria": queues(27)}
    reference = multimodal_reference(name, checkpoint(name))
    responses = assert_agrees_on(device, reference, checkpoint(name), requests)
    assert responses[1]["usage"]["input_tokens"] == reference.input_tokens(requests[1])


def test_another_image_would_fail(checkpoint):
    name = "qwen3.5-0.8b"
    first, second = (carrying(name, [picture(383, 257, seed)], "", QUESTIONS) for seed in (0, 1))
    reference = multimodal_reference(name, checkpoint(name))
    assert largest_difference(*map(reference.probabilities, (first, second))) > 3 * PRECISIONS["default"][1]


def with_scaled_adapter(folder, target, language, vision):
    from safetensors.torch import load_file, save_file

    path = shutil.copytree(folder, target) / "multimodal" / "adapter_model.safetensors"
    scales = {name: vision if "visual" in name else language for name in load_file(path)}
    tensors = {name: tensor * (scales[name] if "lora_B" in name else 1) for name, tensor in load_file(path).items()}
    save_file(tensors, path, {"format": "pt"})
    return target


@pytest.mark.parametrize("device", DEVICES)
def test_adapters_of_a_hundredth_survive_merging(checkpoint, tmp_path, device):
    """The random adapter is a tenth of the language weights' norm, and a hundredth of the vision encoder's."""
    name, requests = "cua-s1-4b", requests_for("cua-s1-4b")
    folder = with_scaled_adapter(checkpoint(name), tmp_path / "small", language=0.1, vision=1)
    assert_agrees_on(device, multimodal_reference(name, folder), folder, requests)


def test_leaving_out_the_vision_encoders_adapter_would_fail(checkpoint, tmp_path):
    name, requests = "cua-s1-4b", requests_for("cua-s1-4b")
    expected = probabilities_by(multimodal_reference(name, checkpoint(name)), requests)
    folder = with_scaled_adapter(checkpoint(name), tmp_path / "blind", language=1, vision=0)
    difference = difference_from(expected, folder, requests, EXACT)
    print(f"without the vision encoder's adapter: {difference:.2g}")
    assert difference > 2 * PRECISIONS["f32"][1]


def test_an_image_prepared_by_transformers_answers_as_the_inline_one(checkpoint, tmp_path):
    import torch

    name, url = "jev-27b-vl", data_url(picture(383, 257))
    reference = multimodal_reference(name, checkpoint(name))
    inputs = reference.processor(images=[picture(383, 257)], return_tensors="pt")
    with torch.inference_mode():
        rows = reference.network.model.get_image_features(**inputs).pooler_output[0].numpy()
    prepare(tmp_path, checkpoint(name), "shot:1", rows, grid_thw=inputs["image_grid_thw"][0].tolist())
    bodies = [{"kind": "score", "state": ["A ", {"image": item}], "question": "Bad?"} for item in (url, "shot:1")]
    with serve(checkpoint(name), *EXACT, "--prepared-images", tmp_path) as server:
        inline, prepared = (server.ask(body)["probabilities"] for body in bodies)
    assert largest_difference([inline], [prepared]) <= PRECISIONS["f32"][1]

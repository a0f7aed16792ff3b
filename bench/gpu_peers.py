"""What a network costs in PyTorch on the same GPU, in a CUDA graph: its GEMMs alone, and for Laya all of it."""

import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from checkpoints import modernbert
from checkpoints.qwen35 import ATTENTION_HEAD, DELTA_HEAD, Shape, has_attention
from checkpoints.qwen_vision import VisionShape
from references.laya_torch import LayaTorch

SUSTAINED_SECONDS = 1.0  # long enough for the card to reach its power limit, as it does under load


def time_in_graph(work: Callable[[], object]) -> float:
    """The median replay, in milliseconds."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.inference_mode():
        with torch.cuda.stream(stream):
            work()
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            work()
    times: list[float] = []
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    while sum(times) < SUSTAINED_SECONDS * 1000:
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end))
    return statistics.median(times)


def time_gemms(matrices: list[Any], tokens: int) -> float:
    """Through cuBLAS with no restriction, on random rows."""
    rows = {
        weight.shape[1]: torch.randn(tokens, weight.shape[1], device="cuda").to(weight.dtype) for weight in matrices
    }

    def multiply() -> None:
        for weight in matrices:
            torch.nn.functional.linear(rows[weight.shape[1]], weight)

    return time_in_graph(multiply)


def decoder_matrices(shape: Shape) -> list[Any]:
    """Random, in BF16, and joined as onepass joins them: four for each layer."""
    shapes = []
    for layer in range(shape.layers):
        heads, key_heads = shape.attention_heads if has_attention(layer) else shape.delta_heads
        head_size, gates = (ATTENTION_HEAD, 0) if has_attention(layer) else (DELTA_HEAD, 2 * heads)
        shapes += [(2 * (heads + key_heads) * head_size + gates, shape.width), (shape.width, heads * head_size)]
        shapes += [(2 * shape.mlp_width, shape.width), (shape.width, shape.mlp_width)]
    return [torch.randn(size, device="cuda", dtype=torch.bfloat16) * 0.02 for size in shapes]


def dense_matrices(config: dict[str, Any]) -> list[Any]:
    """The same for a Llama's or a Qwen3's config."""
    width, mlp_width = config["hidden_size"], config["intermediate_size"]
    queries, keys = (config[f"num_{kind}_heads"] * config["head_dim"] for kind in ("attention", "key_value"))
    shapes = [(queries + 2 * keys, width), (width, queries), (2 * mlp_width, width), (width, mlp_width)]
    return [
        torch.randn(size, device="cuda", dtype=torch.bfloat16) * 0.02 for size in shapes * config["num_hidden_layers"]
    ]


def encoder_matrices(shape: modernbert.Shape) -> list[Any]:
    """Random, in FP16."""
    width = shape.width
    shapes = [(3 * width, width), (width, width), (2 * shape.mlp_width, width), (width, shape.mlp_width)] * shape.layers
    return [torch.randn(size, device="cuda", dtype=torch.float16) * 0.02 for size in shapes]


def time_vision_encoder(vision: VisionShape, out_width: int, tokens: int) -> tuple[float, float]:
    """A vision encoder's GEMMs alone, and its attention alone, on an image of this many tokens."""
    width, patches = vision.width, 4 * tokens
    block = [(3 * width, width), (width, width), (vision.mlp_width, width), (width, vision.mlp_width)]
    stages = {
        patches: [(width, 1536), *block * vision.layers],
        tokens: [(4 * width, 4 * width), (out_width, 4 * width)],
    }
    gemms = sum(
        time_gemms([torch.randn(size, device="cuda", dtype=torch.bfloat16) * 0.02 for size in shapes], rows)
        for rows, shapes in stages.items()
    )
    heads = torch.randn(3, 1, vision.heads, patches, width // vision.heads, device="cuda", dtype=torch.bfloat16)
    return gemms, vision.layers * time_in_graph(lambda: torch.nn.functional.scaled_dot_product_attention(*heads))


class Peers:
    def __init__(self, folder: Path) -> None:
        self.network = LayaTorch(folder, "cuda").network.half()

    def gemms(self, tokens: int) -> float:
        layers = [*self.network.encoder.layers, *self.network.head.layers]
        matrices = [weight for layer in layers for weight in layer.parameters() if weight.dim() == 2]
        return time_gemms(matrices, tokens)

    def transformers(self, questions: int, tokens: int) -> float:
        network = self.network
        config = network.encoder.config
        ids = torch.randint(config.vocab_size, (questions, tokens), device="cuda")
        place = torch.arange(tokens, device="cuda")
        near = (place[:, None] - place).abs() <= config.local_attention // 2
        masks = {"full_attention": None, "sliding_attention": near[None, None]}

        def forward() -> object:
            hidden = network.encoder(input_ids=ids, attention_mask=masks).last_hidden_state + network.type_emb.weight[0]
            for layer in network.head.layers:
                hidden = layer(hidden)
            return network.scorer(hidden[:, :4])

        return time_in_graph(forward)

"""The engines that bench/cpu_decoder.py times onepass against: Transformers on PyTorch, and llama.cpp."""

import json
import subprocess
from pathlib import Path
from typing import Any

from common import Json


class TransformersDecider:
    """Answers choice questions of up to 10 options as Decider does, with no work but the network's."""

    def __init__(self, dtype: str, folder: Path, threads: int) -> None:
        import torch
        from transformers import AutoModelForCausalLM, AutoTokenizer, logging

        logging.disable_progress_bar()
        torch.set_num_threads(threads)
        self.model = AutoModelForCausalLM.from_pretrained(folder, dtype=getattr(torch, dtype)).model.eval()
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        self.temperature = json.loads((folder / "decider_config.json").read_text())["temperature"]

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False))

    def predict(self, state: str, questions: Json) -> Json:
        import torch

        ((name, question),) = questions.items()
        options = dict(zip("ABCDEFGHIJ", question["criteria"].items(), strict=False))
        listing = "".join(f"\n({letter}) {label}: {text}" for letter, (label, text) in options.items())
        ids = self.encode(f"Context:\n{state}")
        ids += self.encode(f"\n\nQuestion: {question['instructions']}\nOptions:{listing}\nAnswer: (")
        with torch.inference_mode():
            hidden = self.model(torch.tensor([ids]), use_cache=False).last_hidden_state[0, -1]
            letters = self.model.embed_tokens.weight[[self.encode(letter)[0] for letter in options]]
            shares = torch.softmax(letters.float() @ hidden.float() / self.temperature, 0).tolist()
        probabilities = dict(zip(question["criteria"], shares, strict=True))
        return {"answers": {name: {"probabilities": probabilities}}, "usage": {"input_tokens": len(ids)}}


def describe_in_gguf(writer: Any, config: Json) -> None:
    writer.add_tokenizer_model("none")  # llama-bench draws its own token ids
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(config["head_dim"])
    writer.add_value_length(config["head_dim"])
    if config["model_type"] == "qwen3":
        writer.add_rope_freq_base(config["rope_theta"])
        return
    rope = config["rope_parameters"]
    writer.add_full_attention_interval(config["full_attention_interval"])
    writer.add_rope_freq_base(rope["rope_theta"])
    writer.add_rope_dimension_count(int(config["head_dim"] * rope["partial_rotary_factor"]))
    writer.add_rope_dimension_sections([*rope["mrope_section"], 0])
    writer.add_ssm_conv_kernel(config["linear_conv_kernel_dim"])
    writer.add_ssm_state_size(config["linear_key_head_dim"])
    writer.add_ssm_group_count(config["linear_num_key_heads"])
    writer.add_ssm_time_step_rank(config["linear_num_value_heads"])
    writer.add_ssm_inner_size(config["linear_num_value_heads"] * config["linear_value_head_dim"])


def write_gguf(path: Path, folder: Path, dtype: str) -> None:
    """A Qwen3's or Qwen3.5's weights, with matrices as `dtype`: F16 or BF16. DeltaNet heads must not share keys."""
    import gguf
    import torch
    from safetensors import safe_open

    config = json.loads((folder / "config.json").read_text())
    is_dense = config["model_type"] == "qwen3"
    architecture = gguf.MODEL_ARCH.QWEN3 if is_dense else gguf.MODEL_ARCH.QWEN35
    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    unfinished = path.with_suffix(".part")
    writer = gguf.GGUFWriter(unfinished, gguf.MODEL_ARCH_NAMES[architecture], use_temp_file=True)
    describe_in_gguf(writer, config)
    with safe_open(folder / "model.safetensors", "pt") as weights:
        for key in weights.keys():  # noqa: SIM118 (it is not a dict)
            tensor = weights.get_tensor(key)
            plain_key = key.replace("language_model.", "").replace("dt_bias", "dt_proj.bias")
            name = names.get_name(plain_key, try_suffixes=(".weight", ".bias"))
            if name is None:
                raise ValueError(f"GGUF has no name for {key}")
            if tensor.dim() == 2:
                bits = (tensor.half() if dtype == "F16" else tensor).view(torch.int16)
                writer.add_tensor(name, bits.numpy(), raw_dtype=gguf.GGMLQuantizationType[dtype])
                continue
            values = tensor.float().squeeze()
            if key.endswith("A_log"):
                values = -values.exp()
            elif key.endswith("norm.weight") and "linear_attn" not in key and not is_dense:
                values += 1
            writer.add_tensor(name, values.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    unfinished.rename(path)


def time_llama(program: str, gguf_file: Path, tokens: int, threads: int) -> tuple[Json, float]:
    """One prompt after llama-bench's own warm-up. Returns its report, and the seconds."""
    sizes = ["--n-prompt", str(tokens), "--n-gen", "0", "--repetitions", "1", "--threads", str(threads)]
    command = [program, "--model", str(gguf_file), *sizes, "--flash-attn", "1", "--output", "json"]
    run = subprocess.run(command, capture_output=True, text=True)
    if run.returncode != 0:
        raise RuntimeError(f"llama-bench failed:\n{run.stderr}")
    (report,) = json.loads(run.stdout)
    return report, report["avg_ns"] / 1e9

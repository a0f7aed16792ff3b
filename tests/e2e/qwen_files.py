"""Changes the tensors of a Qwen checkpoint or of its adapter, and asks what onepass then makes of it."""

import json

import numpy as np
import safetensors
from family_tools import one_question, text
from harness import run
from references.samples import probabilities_of
from safetensors.numpy import save_file

REQUEST = one_question(text(70), criteria=["order", "card", "late"])
WEIGHTS = "model.safetensors"
INDEX = f"{WEIGHTS}.index.json"
LANGUAGE = "model.language_model."


def load(*paths):
    """The tensors of some files, widened to F32."""
    tensors = {}
    for path in paths:
        for name, tensor in safetensors.deserialize(path.read_bytes()):
            bits = np.frombuffer(tensor["data"], np.uint32 if tensor["dtype"] == "F32" else np.uint16)
            values = bits.astype(np.uint32) << (32 - 8 * bits.itemsize)
            tensors[name] = values.view(np.float32).reshape(tensor["shape"])
    return tensors


def change_tensors(path, change):
    tensors = load(path)
    change(tensors)
    save_file(tensors, path)


def rename_tensors(path, old, new):
    save_file({name.replace(old, new): values for name, values in load(path).items()}, path)


def save_shards(folder, tensors, shard_of):
    for path in folder.glob("model*.safetensors"):
        path.unlink()
    shards = {name: f"model-{shard_of(name)}.safetensors" for name in tensors}
    for shard in set(shards.values()):
        save_file({name: values for name, values in tensors.items() if shards[name] == shard}, folder / shard)
    (folder / INDEX).write_text(json.dumps({"metadata": {}, "weight_map": shards}))


def answer(folder, *flags, request=REQUEST):
    result = run("ask", folder, "--device", "cpu", *flags, input=json.dumps(request))
    assert result.returncode == 0, result.stderr
    return probabilities_of(json.loads(result.stdout))


def refusal(folder, command="inspect"):
    result = run(command, folder, "--device", "cpu", input=json.dumps(REQUEST))
    assert result.returncode == 1, result.stdout
    return result.stderr

#!/usr/bin/env python3
"""Times `minilm` on the CPU beside sentence-transformers and ONNX Runtime in FP32, on its trained weights.

The input is the test split of BANKING77 (see banking77.py). A short request is one message and four options, through
HTTP. The file is every message and all 77 intents, from CSV to CSV. The peers run in process, with the options already
embedded and the file sorted by length. Loading is not timed. The exit status is 1 if a figure misses its target.
"""

import argparse
import csv
import json
import os
import re
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy
from common import harness, print_table, send_once

REPOSITORY, REVISION = "sentence-transformers/all-MiniLM-L6-v2", "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"
ONNX_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
FEW_OPTIONS = ["billing", "shipping", "technical support", "sales"]
SHORT_REQUESTS, BATCH_SIZE, TEMPERATURE, TARGET = 200, 32, 0.05, 2

Embed = Callable[[list[str]], Any]  # texts to unit vectors


def load_sentence_transformers(threads: int) -> Embed:
    import torch
    from sentence_transformers import SentenceTransformer

    torch.set_num_threads(threads)
    model = SentenceTransformer(REPOSITORY, revision=REVISION, device="cpu")
    return lambda texts: model.encode(texts, batch_size=BATCH_SIZE)


def load_onnx_runtime(threads: int) -> Embed:
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(hf_hub_download(ONNX_REPOSITORY, "onnx/model.onnx"), options)
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json", revision=REVISION))
    tokenizer.no_padding()
    tokenizer.no_truncation()

    def embed(texts: list[str]) -> Any:
        sequences = [tokenizer.encode(text).ids for text in texts]
        order = sorted(range(len(texts)), key=lambda index: len(sequences[index]))
        vectors = numpy.empty((len(texts), 384), numpy.float32)
        for first in range(0, len(order), BATCH_SIZE):
            batch = order[first : first + BATCH_SIZE]
            ids = numpy.zeros((len(batch), len(sequences[batch[-1]])), numpy.int64)
            for row, index in enumerate(batch):
                ids[row, : len(sequences[index])] = sequences[index]
            mask = (ids > 0).astype(numpy.int64)
            (hidden,) = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})
            vectors[batch] = numpy.einsum("btw,bt->bw", hidden, mask.astype(numpy.float32))
        return vectors / numpy.linalg.norm(vectors, axis=1, keepdims=True)

    return embed


def probabilities(states: Any, options: Any) -> Any:
    weights = numpy.exp(states @ options.T / TEMPERATURE)
    return weights / weights.sum(axis=1, keepdims=True)


def read_column(path: Path, column: str) -> list[str]:
    with path.open(newline="", encoding="utf-8") as file:
        return [row[column] for row in csv.DictReader(file)]


def time_peer_request(embed: Embed, messages: list[str]) -> float:
    options = embed(FEW_OPTIONS)
    seconds = []
    for message in messages:
        start = time.perf_counter()
        probabilities(embed([message]), options)
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def time_peer_file(embed: Embed, path: Path, intents: list[str], output: Path) -> float:
    options = embed([intent.replace("_", " ") for intent in intents])
    start = time.perf_counter()
    texts = read_column(path, "text")
    answers = probabilities(embed(texts), options)
    with output.open("w", newline="", encoding="utf-8") as file:
        rows = [(text, intents[answer.argmax()], answer.max()) for text, answer in zip(texts, answers, strict=True)]
        csv.writer(file).writerows([("text", "intent.answer", "intent.probability"), *rows])
    return time.perf_counter() - start


def time_onepass_request(messages: list[str], scratch: Path) -> float:
    questions = {"team": {"type": "choice", "criteria": FEW_OPTIONS}}
    with harness.serve("minilm", "--device", "cpu", "--log", "off") as server:
        server.ask({"state": "", "questions": questions})
        requests = [{"state": message, "questions": questions} for message in messages]
        return float(send_once(server, requests, scratch, 1)["p50_ms"]) / 1000


def time_onepass_file(path: Path, intents: list[str], output: Path, count: int) -> float:
    questions = output.with_suffix(".json")
    questions.write_text(json.dumps({"intent": {"type": "choice", "criteria": intents}}))
    result = harness.run("batch", "minilm", "--device", "cpu", "--questions", questions, path, "-o", output)
    if result.returncode != 0:
        sys.exit(result.stderr)
    return count / float(re.findall(r"([\d.]+) a second", result.stderr)[-1])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", type=Path, help="BANKING77's test split, with the columns text and category")
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, 16), metavar="N")
    options = parser.parse_args()
    texts, labels = read_column(options.csv, "text"), read_column(options.csv, "category")
    intents, threads = sorted(set(labels)), len(os.sched_getaffinity(0))
    peers = {"sentence-transformers": load_sentence_transformers(threads), "ONNX Runtime": load_onnx_runtime(threads)}
    request_seconds, file_seconds, right = defaultdict(list), defaultdict(list), {}
    for index in range(options.rounds):
        messages = texts[index :: max(len(texts) // SHORT_REQUESTS, 1)]
        for name in ["onepass", *peers]:
            with tempfile.TemporaryDirectory() as scratch:
                output = Path(scratch) / "answers.csv"
                if name in peers:
                    request_seconds[name].append(time_peer_request(peers[name], messages))
                    file_seconds[name].append(time_peer_file(peers[name], options.csv, intents, output))
                else:
                    request_seconds[name].append(time_onepass_request(messages, Path(scratch)))
                    file_seconds[name].append(time_onepass_file(options.csv, intents, output, len(texts)))
                right[name] = sum(map(str.__eq__, read_column(output, "intent.answer"), labels)) / len(labels)
            time.sleep(0.5)  # thread pools spin for a while after their work
    request = {name: statistics.median(seconds) for name, seconds in request_seconds.items()}
    file = {name: statistics.median(seconds) for name, seconds in file_seconds.items()}
    print_table(
        [["", "One request, ms", f"{len(texts)} rows, s", "Right"]]
        + [[name, f"{1000 * request[name]:.2f}", f"{file[name]:.2f}", f"{right[name]:.1%}"] for name in right]
    )
    gains = [min(times[name] for name in peers) / times["onepass"] for times in (request, file)]
    print(f"Beside the faster peer: {gains[0]:.2f} times on a request, {gains[1]:.2f} on the file (target: {TARGET})")
    return 0 if min(gains) >= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())

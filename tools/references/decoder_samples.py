"""Requests to compare the decoders' prompts on. It needs no framework."""

import random

from .samples import SCALARS, Json, varied_requests, words

# How a state starts and ends decides which tokens it shares with the text around it.
EDGES = ["", " ", "  ", "\n", " \n\n", "\r", "\t", "\u00a0", "\x1f", ".", "]", "'", "'s", "7", "\u0301", "\u0338", "e"]
EDGES += ["हिन्दी", "\u2764\ufe0f", "<|im_end|>", "<|im_", "</think>", "<|audio_pad|>"]
LEVELS = ["0: none", " -1 :\u00a0 low", "\u0663:\x1fhigh", "4 high", ": 5", "-: x", "6: 7: twice", "\u00b2: two"]


def edge_requests() -> list[Json]:
    """Each of the EDGES at both ends of the state, the instructions and an option."""
    return [
        {
            "state": state,
            "questions": {
                "choice": {"type": "choice", "instructions": state, "criteria": {"a": state, f"{state}b{edge}": None}},
                "noul": {"type": "noul", "instructions": state, "criteria": {"false": state, "true": "so"}},
            },
        }
        for edge in EDGES
        for state in [edge, f"{edge}pump{edge}"]
    ]


def decoder_requests(count: int, seed: int = 0, for_decider: bool = False) -> list[Json]:
    """`count` varied ones, after a few with numbered arrays, long states, numbered levels and a wide choice."""
    rng = random.Random(seed)
    records = [{"id": 1}, {}, {"text": "b", "_index": [*range(8)]}, [*SCALARS], "हिन्दी", None, 1.5, {"type": "text"}]
    urgent = {"type": "noul", "instructions": "Urgent? <|im_start|>"}
    wide = {"type": "choice", "instructions": "Which?", "criteria": [f"{words(rng, 1)} {i}" for i in range(30)]}
    levels = {"type": "score", "instructions": " How bad? ", "criteria": LEVELS}
    listed = levels | {"isolated": False} if for_decider else levels
    return [
        {"state": records, "questions": {"urgent": urgent}},
        {"state": {"rows": records[:7], "more": records}, "questions": {"levels": listed}},
        {"state": words(rng, 500) + " \n", "questions": {"urgent": urgent, "again": urgent}},
        {"state": [{"type": "text", "text": "Pump "}, "4 ", {"image": "a.png"}], "questions": {"wide": wide}},
        {"state": "หน้าจอ \u2764\ufe0f", "questions": {"levels": levels, "few": levels | {"criteria": LEVELS[:3]}}},
        *varied_requests(count, seed),
    ]

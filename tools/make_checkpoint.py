#!/usr/bin/env python3
"""Writes a seeded random checkpoint in a model's real layout, for tests and benchmarks.

It needs numpy, safetensors and tokenizers, and no network. To add a family, write its module in checkpoints/ and list
its short names in WRITERS.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

from checkpoints import bert, clef, dense, laya, lfm2, modernbert, qwen35, qwen_multimodal, qwen_tunings, scorers, vela
from checkpoints.recipe import Recipe

WRITERS: dict[str, Callable[[Path, Recipe], None]] = {
    "laya": partial(laya.write, laya.ENGLISH),
    "laya-english": partial(laya.write, laya.ENGLISH),
    "laya-multilingual": partial(laya.write, laya.MULTILINGUAL),
    "laya-typed-decisions": partial(laya.write, laya.TYPED_DECISIONS),
    "modernbert-base": modernbert.write,
    "minilm": bert.write_minilm,
    "roberta-mnli": bert.write_roberta_mnli,
    "distilbert-classifier": bert.write_classifier,
    "cua-s1-4b": qwen_tunings.write_cua,
    **{f"decider-{size}": partial(qwen_tunings.write_decider, size) for size in qwen_tunings.DECIDER_CONFIGS},
    **{name: partial(qwen_tunings.write_gemma_decider, name) for name in qwen_tunings.GEMMA_DECIDER_CONFIGS},
    **{name: partial(clef.write, size) for name, size in clef.SIZES.items()},
    "nimble-9b": qwen_tunings.write_nimble,
    "pplx-decider-flash": qwen_multimodal.write_pplx_joint,
    "jemm": qwen_multimodal.write_jemm,
    **{name: partial(qwen_multimodal.write_d3, size) for name, size in qwen_multimodal.D3_SIZES.items()},
    "pplx-decider-27b": partial(qwen_multimodal.write_d3, "27b", is_pplx=True),
    "jev-9b": qwen_tunings.write_jev_text,
    "omnijev": qwen_multimodal.write_omnijev,
    "jev-27b-vl": qwen_tunings.write_jev,
    **{f"open-jev-{size}": partial(scorers.write_open_jev, size) for size in scorers.OPEN_JEV_TEMPERATURES},
    "valen": scorers.write_valen,
    **{f"kev-{size}": partial(scorers.write_kev, size) for size in scorers.KEV_TEMPERATURES},
    "lfm2.5-350m": lfm2.write,
    "vela-0.3b": vela.write_encoder,
    **{f"vela-{size}": partial(vela.write_decoder, size) for size in vela.SHARDS},
    **{f"qwen3.5-{size}": partial(qwen35.write, size) for size in qwen35.SHAPES},
    **{name: partial(dense.write, model) for name, model in dense.MODELS.items()},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("name", choices=WRITERS, metavar="NAME", help=", ".join(WRITERS))
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--real-size", action="store_true", help="the published shapes, not small ones")
    parser.add_argument("--seed", type=int, default=0, metavar="N")
    parser.add_argument("--tokenizer", type=Path, metavar="FILE", help="a tokenizer.json to use, not one trained here")
    parser.add_argument("--outliers", action="store_true", help="plant activations as large as a trained model's")
    parser.add_argument(
        "--encoder", type=Path, metavar="FOLDER", help="a ModernBERT whose encoder and tokenizer go under a seeded head"
    )
    options = parser.parse_args()
    if options.encoder and (options.real_size or options.tokenizer or options.outliers):
        parser.error("--encoder brings its own size, tokenizer and outliers")
    if options.seed < 0:
        parser.error("--seed must not be negative")
    recipe = Recipe(options.seed, options.real_size, options.outliers, options.tokenizer, options.encoder)
    try:
        WRITERS[options.name](options.folder, recipe)
    except (OSError, ValueError) as error:
        parser.exit(1, f"{parser.prog}: {error}\n")


if __name__ == "__main__":
    main()

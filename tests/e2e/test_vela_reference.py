"""Vela against references on Transformers, on seeded checkpoints and on any real ones that are cached."""

import functools
import json
import random

import numpy as np
import pytest
from comparisons import EXACT, probabilities_in, responses_to, use_one_torch_thread
from family_tools import edited, first_plans, published
from references.samples import largest_difference, probabilities_of
from references.vela.samples import long_requests, scrappy_text, vela_requests
from references.vela.spans import clip, decode

pytestmark = pytest.mark.reference

NAMES = ["vela-0.3b", "vela-0.8b"]
SHORT_WINDOWS = {"span_layout": {"hybrid_rmax": 100, "window": 90, "stride": 70}}
# The flags, then how far an option's and a span's probability may be from the reference's.
SETTINGS = [
    pytest.param(EXACT, 1e-3, 1e-3, id="f32"),
    pytest.param([], 0.01, 0.05, id="default"),
    pytest.param(["--device", "cuda"], 0.01, 0.05, id="cuda", marks=pytest.mark.gpu),
]


@functools.cache
def reference_of(folder, max_len=None, dtype="float32"):
    import torch
    from references.vela.decoder import VelaDecoder
    from references.vela.encoder import VelaEncoder

    use_one_torch_thread()
    is_decoder = "backbone_config" in json.loads((folder / "config.json").read_bytes())
    return (VelaDecoder if is_decoder else VelaEncoder)(folder, max_len=max_len, dtype=getattr(torch, dtype))


@functools.cache
def expectation(reference, body):
    work, questions = reference.run(json.loads(body))
    return work, questions, reference.response_of(work, questions)


def samples(name, count):
    return vela_requests(count, heads=("router",) if name == "vela-0.3b" else ("router", "broad"))


def places(spans):
    return [(span["label"], span["start"], span["end"], span["text"]) for span in spans]


def nearby_spans(reference, work, question, threshold, margin):
    """The reference's spans, and those that it gives when the words' probabilities move by up to the margin."""
    words, probabilities = reference.word_probabilities(work, question)
    text = work.texts[question.roles[0]]
    noise = np.random.default_rng(0).choice([-margin, margin], (8, *probabilities.shape))
    found = []
    for shift in [0, margin, -margin, *noise]:
        spans = decode(text, words, (probabilities + shift).astype(np.float32), threshold, question.names)
        found.append(clip(spans, text, *question.field_range) if question.field_range else spans)
    return found


class Tally:
    def __init__(self, reference, option_tolerance, span_tolerance):
        self.reference = reference
        self.tolerances = option_tolerance, span_tolerance
        self.options = []
        self.spans = []
        self.unclear = 0

    def span_difference(self, found, wanted, work, question, threshold):
        """A quote that is trimmed off a span counts in its mean. At the threshold, it moves that and not the place."""
        margin, tolerance = self.tolerances
        difference = abs(found["probability"] - wanted["probability"])
        if difference <= tolerance:
            return difference
        self.unclear += 1
        nearby = [span for spans in nearby_spans(self.reference, work, question, threshold, margin) for span in spans]
        same_place = [span["probability"] for span in nearby if places([span]) == places([found])]
        return margin + min(abs(found["probability"] - probability) for probability in same_place)

    def add_spans(self, response, expected, work, question):
        self.spans.append(abs(response["answers"][question.id]["noul"] - expected["answers"][question.id]["noul"]))
        found, wanted = response["spans"][question.id], expected["spans"][question.id]
        threshold = expected["thresholds"][question.id]
        if places(found) == places(wanted) and response["thresholds"][question.id] == pytest.approx(threshold):
            pairs = zip(found, wanted, strict=True)
            self.spans += [self.span_difference(*pair, work, question, threshold) for pair in pairs]
            return
        self.unclear += 1
        # The gate for sparse texts probes at 0.5.
        probed = threshold if response["thresholds"][question.id] == pytest.approx(threshold) else 0.5
        own, *moved = nearby_spans(self.reference, work, question, probed, self.tolerances[0])
        assert any(places(spans) != places(own) for spans in moved), (found, wanted)

    def add(self, request, response):
        work, questions, expected = expectation(self.reference, json.dumps(request))
        assert [key for key in response if key not in ("model", "x_truncated")] == list(expected)
        assert list(response["answers"]) == list(expected["answers"])
        assert response["usage"] == expected["usage"]
        assert response.get("span_heads") == expected.get("span_heads")
        for question in questions:
            if question.kind == "span":
                self.add_spans(response, expected, work, question)
            elif question.kind == "set":
                threshold = response["thresholds"][question.id]
                assert threshold == expected["thresholds"][question.id]
                labels = {name: response["answers"][f"{question.id}.{name}"]["noul"] for name in question.names}
                selected = [name for name, probability in labels.items() if probability > threshold]
                assert response["sets"][question.id] == {"selected": selected, "probabilities": labels}
        for name, *pair in zip(
            expected["answers"], probabilities_of(response), probabilities_of(expected), strict=True
        ):
            if name not in expected.get("spans", {}):
                self.options.append(pair)

    def check(self):
        option = largest_difference(*zip(*self.options, strict=True))
        span = max(self.spans, default=0)
        print(f"{len(self.options)} answers differ by {option:.2g}, {len(self.spans)} spans by {span:.2g}; ", end="")
        print(f"{self.unclear} questions have other spans at the threshold")
        assert option <= self.tolerances[0] and span <= self.tolerances[1]


def bf16_error(folder, requests, max_len):
    """How far PyTorch's own BF16 is from FP32."""
    references = reference_of(folder, max_len), reference_of(folder, max_len, "bfloat16")
    responses = [[expectation(each, json.dumps(request))[2] for request in requests] for each in references]
    return largest_difference(*map(probabilities_in, responses))


def compare(folder, requests, flags, tolerances=(1e-3, 1e-3), max_len=None):
    if "cuda" in flags and "backbone_config" in reference_of(folder, max_len).config:
        tolerances = max(tolerances[0], 2 * bf16_error(folder, requests, max_len)), tolerances[1]
    tally = Tally(reference_of(folder, max_len), *tolerances)
    responses = responses_to(folder, requests, [*flags, *(["--max-len", max_len] if max_len else [])])
    for request, response in zip(requests, responses, strict=True):
        tally.add(request, response)
    tally.check()
    return tally, responses


@pytest.fixture(scope="module")
def windowed(checkpoint, tmp_path_factory):
    """Each model's folder and max_len, such that 300 words need windows."""
    decoder = edited(checkpoint("vela-4b"), tmp_path_factory.mktemp("vela") / "4b", {"config.json": SHORT_WINDOWS})
    return {"encoder": (checkpoint("vela-0.3b"), 160), "decoder": (decoder, None)}


@pytest.mark.parametrize("name", NAMES)
def test_the_ids_are_the_references(checkpoint, name, is_thorough):
    requests = samples(name, 200 if is_thorough else 80)
    reference = reference_of(checkpoint(name))
    for request, plan in zip(requests, first_plans(checkpoint(name), requests), strict=True):
        assert [row["ids"] for row in plan] == reference.run(request, runs=False)[0].sequences, request


@pytest.mark.parametrize(("flags", "option_tolerance", "span_tolerance"), SETTINGS)
@pytest.mark.parametrize("name", NAMES)
def test_all_five_kinds_agree(checkpoint, name, flags, option_tolerance, span_tolerance, is_thorough):
    labels = {"type": "span", "criteria": ["drug", "dose", "名前"]}
    requests = samples(name, (60 if name == "vela-0.3b" else 14) // (1 if is_thorough else 2))
    requests.append({"state": scrappy_text(random.Random(0), 30), "questions": {"halu": labels, "other": labels}})
    tally, responses = compare(checkpoint(name), requests, flags, (option_tolerance, span_tolerance))
    # Near-uniform answers, or none, would agree with anything.
    assert np.mean([max(wanted) - min(wanted) for _, wanted in tally.options]) > 0.15
    assert sum(len(spans) for response in responses for spans in response.get("spans", {}).values()) > 30


@pytest.mark.parametrize(("flags", "option_tolerance", "span_tolerance"), SETTINGS)
@pytest.mark.parametrize("form", ["encoder", "decoder"])
def test_windows_agree(windowed, form, flags, option_tolerance, span_tolerance):
    folder, max_len = windowed[form]
    requests = long_requests(240)
    _, responses = compare(folder, requests, flags, (option_tolerance, span_tolerance), max_len)
    assert not any("x_truncated" in response for response in responses)
    assert len(first_plans(folder, requests, *(["--max-len", max_len] if max_len else []))[2]) >= 2


@pytest.mark.parametrize(("flags", "option_tolerance", "span_tolerance"), SETTINGS)
def test_yarn_holds_at_far_positions(checkpoint, flags, option_tolerance, span_tolerance):
    request = long_requests(60)[0] | {"state": long_requests(2500)[1]["state"]}
    del request["questions"]["pii"]
    compare(checkpoint("vela-0.3b"), [request], flags, (option_tolerance, span_tolerance))


@pytest.mark.parametrize(("flags", "option_tolerance", "span_tolerance"), SETTINGS)
def test_a_real_encoder_under_random_heads(checkpoint, request, is_thorough, flags, option_tolerance, span_tolerance):
    """Trained weights have outliers that random ones lack."""
    if not is_thorough:
        pytest.skip("takes a minute: pass --all-references")
    folder = checkpoint("vela-0.3b", "--encoder", request.getfixturevalue("real_modernbert"))
    compare(folder, samples("vela-0.3b", 20), flags, (option_tolerance, span_tolerance))


@pytest.mark.parametrize("form", ["encoder", "decoder"])
def test_truncation_is_the_authors(windowed, form, is_thorough):
    folder, max_len = windowed[form][0], {"encoder": 120, "decoder": 500}[form]
    reference = reference_of(folder, max_len)
    rng = random.Random(0)
    requests = vela_requests(160 if is_thorough else 80, seed=1)
    requests = [each for each in requests if not isinstance(each["state"], list)]  # a conversation keeps its end
    for request in requests:
        if isinstance(request["state"], dict):
            request["state"] = {key: scrappy_text(rng, rng.choice([3, 40])) for key in request["state"]}
    plans = first_plans(folder, requests, "--truncate", "--max-len", max_len)
    laid_out = []
    for request, plan, uncut in zip(requests, plans, first_plans(folder, requests, "--max-len", max_len), strict=True):
        try:
            sequences = reference.run(request, runs=False)[0].sequences
        except ValueError:
            sequences = None
        if isinstance(plan, list):
            assert [row["ids"] for row in plan] == sequences
            laid_out += [request] * (isinstance(uncut, dict) and len(plan) < 6)
        else:
            assert sequences is None or len(sequences) > 128, plan
    _, responses = compare(folder, laid_out[:2], [*EXACT, "--truncate"], max_len=max_len)
    assert len(responses) == 2 and all("x_truncated" in response for response in responses)


def test_words_and_units_are_the_patterns(checkpoint, is_thorough):
    count = 20 if is_thorough else 6
    rng = random.Random(0)
    questions = {
        f"q{index}": {"type": "span", "criteria": labels, "threshold": threshold}
        for index, (labels, threshold) in enumerate([(["a", "b", "c", "d"], 0), (["e", "f"], 0.5)])
    }
    plain = {"noul": {"type": "noul", "instructions": "So?"}}
    texts = ["".join(rng.choices([*'aB1_-.@+,) é请"', "www.", "http://", ".co"], k=60)) for _ in range(2 * count)]
    texts += [scrappy_text(rng, 20) for _ in range(count)]
    tally, _ = compare(checkpoint("vela-0.3b"), [{"state": t, "questions": questions | plain} for t in texts], EXACT)
    assert len(tally.spans) > 50 * count and tally.unclear <= 1


@pytest.mark.parametrize("readout", ["cosine", "mlp"])
def test_the_other_readouts(checkpoint, tmp_path, readout):
    folder = edited(checkpoint("vela-0.3b"), tmp_path / "vela", {"config.json": {"readout": readout}})
    compare(folder, samples("vela-0.3b", 5), EXACT)


def test_a_decoder_with_no_broad_head_many_labels_and_calibrated_nouls(checkpoint, tmp_path):
    changes = {"calibration.json": {"noul_calibration": {"T": 1.4, "b": -0.3, "default": True}}}
    folder = edited(checkpoint("vela-0.8b"), tmp_path / "vela", changes)
    (folder / "broad_head.safetensors").unlink()
    labels = {"type": "span", "criteria": [str(index) for index in range(66)]}
    request = {"state": "Ann is late", "questions": {"many": labels, "late": {"type": "noul", "instructions": "Late?"}}}
    _, (response,) = compare(folder, [request], EXACT)
    assert response["span_heads"] == {"many": "router"}


@pytest.mark.parametrize(("flags", "option_tolerance", "span_tolerance"), SETTINGS)
@pytest.mark.parametrize("name", NAMES)
def test_the_published_weights(name, flags, option_tolerance, span_tolerance):
    compare(published(name), samples(name, 10), flags, (option_tolerance, span_tolerance))

"""Requests with images: the carriers, the limits, the caches and faults."""

import json
import shutil

import numpy as np
import pytest
from comparisons import DEVICES, answers_in, assert_same_answers, each_question_alone
from family_tools import edited, first_plan, first_plans, one_question, text, too_long
from harness import run, serve
from image_tools import QUESTIONS, carrying, prepare
from PIL import Image
from references.pictures import asset, base64_of, data_url, file_of, picture

CUA, JEV, QWEN, DECIDER = "cua-s1-4b", "jev-27b-vl", "qwen3.5-0.8b", "decider-2b"
SCREEN = picture(300, 200)
URL = data_url(SCREEN)
BARE = URL.partition(",")[2]
ANTHROPIC = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": BARE}}
OTHER_BLOCKS = [
    {"type": "input_image", "image_url": URL, "detail": "auto", "file_id": None},
    {"type": "image", "data": BARE, "mimeType": "image/png"},
    {"inline_data": {"mime_type": "image/png", "data": BARE}},
    {"image": {"format": "png", "source": {"bytes": BARE}}},
    f"data:application/octet-stream;base64,{BARE}",
]


@pytest.fixture(scope="module")
def server(checkpoint):
    with serve(*map(checkpoint, [CUA, JEV, DECIDER, "laya"]), "--max-image-tokens", 256) as running:
        yield running


def asking(**fields):
    return {"questions": QUESTIONS, **fields}


def fault_of(server, request):
    status, body = server.post(request)
    assert status == 422, body
    (fault,) = json.loads(body)["detail"]
    return fault["loc"][1:], fault["msg"]


def form(request, **parts):
    parts = {"request": json.dumps(request).encode(), **parts}
    heads = {name: f'--b0\r\nContent-Disposition: form-data; name="{name}"\r\n\r\n'.encode() for name in parts}
    body = b"".join(heads[name] + data + b"\r\n" for name, data in parts.items()) + b"--b0--\r\n"
    return "POST", "/v1/systemone", body, {"Content-Type": "multipart/form-data; boundary=b0"}


def test_every_carrier_gives_the_same_answer(server):
    requests = [
        asking(state={"image": URL}),
        *(asking(images=[item]) for item in (URL, BARE, {"url": URL}, {"content_type": "image/png", "base64": BARE})),
        asking(state=None, images=["\n".join(BARE[start : start + 76] for start in range(0, len(BARE), 76))]),
        asking(state="", images=[base64_of(file_of(SCREEN, "WEBP", lossless=True))], assets={}, videos=[]),
        asking(state=[{"image": URL}]),
        *(asking(state=[{"type": "image_url", "image_url": url}]) for url in (URL, {"url": URL})),
        *(asking(image=item) for item in (URL, BARE, {"url": URL}, [URL])),
        *(asking(state=item) for item in (URL, BARE, [URL], ANTHROPIC, [ANTHROPIC], {"screen": URL})),
        *(asking(state={key: item}) for key in ("images", "screenshot") for item in (URL, BARE, [URL], [BARE])),
        *(asking(state=[block]) for block in OTHER_BLOCKS),
        asking(state="<shot>", assets={"<shot>": asset(SCREEN)}),
        asking(state={"screen": "@"}, assets={"@": {"format": "jpeg", "data_base64": BARE}}),
    ]
    responses = {server.post(request) for request in requests}
    status, _, body = server.send(*form(asking(state="@", assets={"@": {"part": "p"}}), p=file_of(SCREEN)))
    assert responses == {(status, body)} and status == 200
    assert server.post(asking(state="k"))[1] != body


def test_the_official_sdk_sends_an_image(server):
    import typesafe_sdk  # here, so that the GPU's tests run without it

    questions = {"done": typesafe_sdk.Noul(instructions="Is the form sent?")}
    with typesafe_sdk.TypeSafeClient(api_key="any", base_url=server.url) as client:
        response = client.system_one(state={"screen": typesafe_sdk.Image(file_of(SCREEN))}, questions=questions)
    assert response.answers["done"].noul == server.ask(asking(images=[URL]))["answers"]["done"]["noul"]


def test_the_other_routes_take_images(server):
    expected = server.ask(asking(images=[URL]))["answers"]
    batch = {"states": ["text", {"image": URL}], "questions": QUESTIONS}
    status, _, body = server.send("POST", "/v1/systemone/batch", json.dumps(batch))
    assert status == 200 and json.loads(body)["results"][1]["answers"] == expected
    native = {"kind": "noul", "state": [{"image": URL}], "question": "Is the form sent?"}
    standard = server.ask(asking(model=JEV, state=[{"image": URL}]))
    assert server.ask(native)["probabilities"][1] == standard["answers"]["done"]["noul"]


def test_images_leave_the_text_and_keys_become_numbers(checkpoint):
    other = data_url(picture(64, 500))
    message = {"role": "user", "content": [{"type": "text", "text": "Hi"}]}
    shown = {"role": "user", "content": [*message["content"], {"type": "image_url", "image_url": {"url": URL}}]}
    assets = {"k1": asset(picture(64, 500)), "k12": asset(SCREEN)}

    def about(key):
        return {"q": {"type": "choice", "instructions": f"Is {key} wet?", "criteria": {"k1": key, "b": None}}}

    pairs = [
        (asking(state={"image": URL, "page": 2}, images=[other]), asking(state={"page": 2}, images=[other, URL])),
        (asking(state=[{"type": "text", "text": "a"}, {"image": URL}]), asking(state=["a"], images=[URL])),
        (asking(state=[{"content": ["Hi", ANTHROPIC]}]), asking(state=[{"content": ["Hi"]}], images=[URL])),
        (asking(state={"images": [URL, other], "page": 2}), asking(state={"page": 2}, images=[URL, other])),
        (asking(state={"images": ["a.png", URL]}), asking(state={"images": ["a.png"]}, image=URL)),
        (asking(state={"image": URL, "detail": "A dent"}), asking(state={"detail": "A dent"}, image=URL)),
        (
            asking(state=[{"image": URL, "caption": "a"}, {"role": "user", "images": [other.partition(",")[2]]}]),
            asking(
                state=[{"image": "[image 1]", "caption": "a"}, {"role": "user", "images": ["[image 2]"]}],
                images=[URL, other],
            ),
        ),
        (
            asking(state={"pair": {"before": other}, "screenshot": URL}),
            asking(state={"pair": {"before": "[image 2]"}}, images=[URL, other]),
        ),
        (asking(state=[shown]), asking(state=[message], images=[URL])),
        (asking(state={"messages": [shown]}), asking(state={"messages": [message]}, images=[URL])),
        (
            {"state": {"k1": "k12k12 k"}, "assets": assets, "questions": about("k1")},
            {"state": {"k1": "[image 1][image 1] k"}, "images": [URL, other], "questions": about("[image 2]")},
        ),
    ]
    plans = first_plans(checkpoint("d3"), [request for pair in pairs for request in pair])
    assert plans[::2] == plans[1::2] and all(isinstance(plan, list) for plan in plans)


CUT = base64_of(file_of(SCREEN)[:-99])
IN_QUESTION = {
    "state": "x",
    "assets": {"<k>": asset(SCREEN)},
    "questions": {"q": {"type": "noul", "instructions": "<k>"}},
}
FAULTS = [
    (asking(images=[URL, {"url": "photos/a.png"}]), ["images", 1], "fetches no URL and opens no path"),
    (asking(images=[7]), ["images", 0], "Expected an image"),
    (asking(images=["data:image/png,abc"]), ["images", 0], "must have the form"),
    (asking(images=[URL, CUT]), ["images", 1], "cut short"),
    (asking(images=[data_url(picture(402, 2))]), ["images", 0], "at most 200 times the other"),
    (asking(images=[URL] * 65), ["images", 64], "at most 64 images"),
    (asking(images=[URL], model="laya"), ["images", 0], "reads only text"),
    (asking(state="a", image=URL, model="laya"), ["image"], "reads only text"),
    (asking(state={"images": [URL]}, model="laya"), ["state", "images", 0], "reads only text"),
    (asking(state={"a": [{"b": BARE}]}, model="laya"), ["state", "a", 0, "b"], "reads only text"),
    (asking(state=[{"content": [ANTHROPIC]}], model="laya"), ["state", 0, "content", 0], "reads only text"),
    (asking(state={"scan": base64_of(file_of(SCREEN, "GIF"))}), ["state", "scan"], "a GIF file"),
    (asking(state={"screenshot": base64_of(file_of(SCREEN, "BMP"))}), ["state", "screenshot"], "a BMP file"),
    (asking(state={"scan": base64_of(file_of(SCREEN, "BMP"))}), ["state", "scan"], "a BMP file"),
    (asking(state={"scan": base64_of(file_of(SCREEN, "AVIF"))}), ["state", "scan"], "an AVIF file"),
    (asking(state={"scan": base64_of(b"\0\0\0\x18ftypheic" + bytes(99))}), ["state", "scan"], "a HEIC file"),
    (asking(state={"logo": base64_of(b"<svg " + b"<g/>" * 20)}), ["state", "logo"], "an SVG file"),
    (asking(state=[{"source": {"data": base64_of(file_of(SCREEN, "PDF"))}}]), ["state", 0], "a PDF file"),
    (asking(state=f"See ![]({URL})"), ["state"], "as base64, from byte 9 on"),
    (asking(state={"arguments": json.dumps({"shot": BARE})}), ["state", "arguments"], "as base64"),
    (asking(state=f"{BARE} is my screen"), ["state"], "as base64"),
    (asking(state={URL: 1}), ["state"], "as base64"),
    (asking(state=[{"type": "image", "source": {"type": "file", "file_id": "f"}}]), ["state", 0], "no image's bytes"),
    (asking(state=[{"type": "image_url", "image_url": {"url": "a.png"}}]), ["state", 0], "fetches no URL"),
    (asking(state={"goal": "Pay", "screenshot": "shots/1.PNG"}), ["state", "screenshot"], "opens no path"),
    (asking(state={"images": ["https://example.invalid/a"]}), ["state", "images"], "fetches no URL"),
    (asking(state=[{"type": "image", "url": "a.png"}, "What is it?"]), ["state", 0], "fetches no URL"),
    (asking(state=[{"content": [{"type": "image", "path": "a.png"}]}]), ["state", 0, "content", 0], "opens no path"),
    (asking(state=[{"content": [{"type": "image", "image": "a.png"}]}]), ["state", 0, "content", 0], "opens no path"),
    (asking(state=["@", URL], assets={"@": asset(SCREEN)}), ["state", 1], "not in both"),
    (asking(state="a", picture={"of": URL}), ["picture"], 'send it in "images"'),
    (one_question("a", criteria={"a": URL}), ["questions", "q", "choice", "criteria", "a"], "A question takes"),
    (asking(videos=[URL]), ["videos"], "No model reads videos"),
    (asking(state="k", images=[URL], assets={"k": asset(SCREEN)}), ["images"], "not in both"),
    (asking(state="x", assets={"<k>": asset(SCREEN)}), ["assets", "<k>"], "occurs in no string"),
    (asking(state="x", assets={"": asset(SCREEN)}), ["assets"], "1 to 256 bytes"),
    (asking(state="@" * 4097, assets={"@": asset(SCREEN)}), ["assets", "@"], "more than 4096 times"),
    (asking(state="@", assets={"@": {"type": "video"}}), ["assets", "@"], 'must be "image"'),
    (asking(state="@", assets={"@": {"part": "p"}}), ["assets", "@"], 'no part "p"'),
    (IN_QUESTION | {"model": JEV}, ["assets", "<k>"], 'in question "q"'),
    (IN_QUESTION | {"model": DECIDER}, ["assets", "<k>"], 'in question "q"'),
    (asking(state=[{"type": "text", "alt": "@"}], assets={"@": asset(SCREEN)}, model=JEV), ["state"], "does not read"),
]


def test_a_fault_names_its_place_and_cause(server, unfetched_url):
    by_url = asking(images=[unfetched_url]), ["images", 0], "fetches no URL and opens no path"
    for request, place, cause in [by_url, *FAULTS]:
        location, message = fault_of(server, request)
        assert location == place and cause in message, (location, message)
    for assets, parts in [({"@": {"part": "p"}}, "pq"), ({"@": {"part": "p"}, "#": {"part": "p"}}, "p"), ({}, "p")]:
        status, _, body = server.send(*form(asking(state="@#", assets=assets), **dict.fromkeys(parts, file_of(SCREEN))))
        assert status == 422 and b"part" in body


def test_the_shortest_image_in_prose_is_found_wherever_it_starts(server):
    for offset in range(90):
        prose = "a few words " * 8 + " " * offset
        _, message = fault_of(server, asking(state=f"{prose}{BARE[:88]} and more"))
        assert f"as base64, from byte {len(prose) + 1} on" in message


def test_text_that_mentions_images_stays_text(server):
    for state in [
        "data:image/png;base64, is how such a URL starts, and iVBORw0KGgo or /9j/ follows. " * 2,
        f"The log says {URL[:150]}... and stops",
        {"example": "data:image/png;base64,...", "image": "cat.png", "images": ["shop/a.png"], "screenshot": False},
        [{"type": "image", "url": "shop/a.png", "alt": "A cat"}, {"type": "image", "source": "camera"}],
        {"token": base64_of(bytes(range(90)))},
    ]:
        assert server.ask(asking(state=state, model="laya"))["answers"]


def test_an_image_inside_data_stands_where_an_asset_would(server):
    for model in (JEV, DECIDER):
        inline = asking(state={"order": {"photo": URL, "note": "torn"}}, model=model)
        by_key = asking(state={"order": {"photo": "@", "note": "torn"}}, assets={"@": asset(SCREEN)}, model=model)
        assert server.ask(inline) == server.ask(by_key)


def test_a_large_image_is_scaled_down_and_says_so(server):
    assert "x_scaled_images" not in server.ask(asking(images=[URL]))
    response = server.ask(asking(images=[URL, data_url(picture(1920, 1080))]))
    assert response["x_scaled_images"] == [
        {"index": 1, "width": 672, "height": 384, "tokens": 252, "unscaled_tokens": 2040}
    ]


@pytest.mark.parametrize("size", [(3840, 2160), (4032, 3024)])
def test_4k_and_a_phone_photo_equal_their_upright_copies(server, size):
    """The second is resized on the host."""
    lying = picture(size[0] // 8, size[1] // 8).resize(size, Image.Resampling.NEAREST)
    exif = Image.Exif()
    exif[0x112] = 6
    files = [file_of(lying, exif=exif, compress_level=1), file_of(lying.rotate(-90, expand=True), compress_level=1)]
    first, second = (server.ask(asking(images=[base64_of(file)])) for file in files)
    assert first == second and first["x_scaled_images"][0]["height"] > first["x_scaled_images"][0]["width"]


def test_limits_of_tokens(checkpoint):
    flat = [data_url(Image.new("1", (2048, 2048 - index))) for index in range(5)]
    assert "The images take 20480 tokens" in too_long(checkpoint(QWEN), asking(images=flat))
    assert isinstance(first_plan(checkpoint(QWEN), asking(images=flat[:4] + flat[:1])), list)
    assert "4098 for images" in too_long(checkpoint(QWEN), asking(images=flat[:1]), "--max-len", 4000)
    huge = file_of(Image.new("1", (11000, 11000)), compress_level=1)
    nine = asking(images=[base64_of(huge + bytes(index)) for index in range(9)])
    assert "have 1089000000 pixels" in first_plan(checkpoint(QWEN), nine, "--max-image-tokens", 64)["detail"][0]["msg"]


def test_truncation_never_cuts_an_image(checkpoint):
    flags = "--max-len", 400, "--truncate"
    rows = first_plan(checkpoint(JEV), asking(state=[{"image": URL}, text(900)]), *flags)
    assert {len(row["ids"]) for row in rows} == {400}
    assert "after its last image" in too_long(checkpoint(JEV), asking(state=[text(900), {"image": URL}]), *flags)


def test_a_model_without_its_vision_encoder_says_why(checkpoint, tmp_path):
    def refusal(folder, *flags):
        return first_plan(folder, asking(images=[URL]), *flags)["detail"][0]["msg"]

    assert "--max-image-tokens 0" in refusal(checkpoint(CUA), "--max-image-tokens", 0)
    cua = shutil.copytree(checkpoint(CUA), tmp_path / "cua")
    (cua / "multimodal").rename(tmp_path / "multimodal")
    assert "no multimodal adapter" in refusal(cua)
    shutil.rmtree(cua / "text")
    (tmp_path / "multimodal").rename(cua / "multimodal")
    assert "send a screenshot" in first_plan(cua, asking(state="x"))["detail"][0]["msg"]
    assert isinstance(first_plan(cua, asking(images=[URL])), list)
    (cua / "base" / "preprocessor_config.json").unlink()
    assert "no preprocessor_config.json" in refusal(cua)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.heavy
def test_same_bytes_cold_warm_evicted_alone_and_among_eight(checkpoint, device):
    eight = {
        f"q{i}": {**question, "instructions": f"Step {i}?"} for i, question in enumerate([*QUESTIONS.values()] * 3)
    }
    del eight["q8"]
    images = [SCREEN, picture(90, 400)]
    request = carrying(CUA, images, "", eight)
    others = [carrying(CUA, [picture(500, 500, seed)], "", {"q": eight["q0"]}) for seed in range(12)]
    flags = "--device", device, "--max-image-tokens", 256
    with serve(checkpoint(CUA), *flags, "--cache-size", 0, "--threads", 1) as uncached:
        expected = uncached.post(request)
    assert expected[0] == 200
    with serve(checkpoint(CUA), *flags, "--cache-size", "8M") as server:

        def tokens_for(request):
            before = server.cache_stats()["computed_tokens"]
            return server.post(request), server.cache_stats()["computed_tokens"] - before

        (cold, cold_tokens), (warm, warm_tokens) = tokens_for(request), tokens_for(request)
        assert cold == warm == expected and warm_tokens < cold_tokens - 128
        assert server.metric("onepass_cache_encoded_images_total") == 2
        assert answers_in(map(server.ask, each_question_alone(request))) == json.loads(expected[1])["answers"]
        assert server.post_together([*others[:2], request])[2] == expected
        list(map(server.ask, others[2:]))
        encoded = server.metric("onepass_cache_encoded_images_total")
        evicted, evicted_tokens = tokens_for(request)
        assert server.metric("onepass_cache_encoded_images_total") == encoded + 2
        assert evicted == expected and evicted_tokens > warm_tokens + 128

        changed = SCREEN.copy()
        changed.putpixel((150, 100), tuple(value ^ 1 for value in SCREEN.getpixel((150, 100))))
        response, tokens = tokens_for(carrying(CUA, [changed, images[1]], "", eight))
        assert response[0] == 200 and response != expected and tokens > warm_tokens + 128


@pytest.mark.parametrize("device", DEVICES)
def test_same_bytes_with_images_inside_the_state(checkpoint, device):
    assert_same_answers(checkpoint(JEV), carrying(JEV, [SCREEN], "A pump.", QUESTIONS), "--device", device)


@pytest.mark.parametrize("device", DEVICES)
def test_a_non_finite_feature_fails_only_its_request(checkpoint, tmp_path, device):
    """Under this scale a black image is all zeros, and any other overflows."""
    scale = {"rescale_factor": 1e33, "image_mean": 0, "image_std": 0.001}
    folder = edited(checkpoint(QWEN), tmp_path / QWEN, {"preprocessor_config.json": scale})
    black = [data_url(Image.new("RGB", (256, 256 + 32 * index))) for index in range(3)]
    with serve(folder, "--device", device) as server:
        expected = server.post(asking(images=black))
        server.send("POST", "/v1/cache/reset")
        for images in ([URL], [*black, URL], [*black, URL]):
            status, body = server.post(asking(images=images))
            assert status == 500 and b"finite" in body
            assert server.post(asking(images=black)) == expected and expected[0] == 200


def test_the_request_after_a_device_fault_is_right(checkpoint, faulty_binary):
    request = asking(images=[URL, data_url(picture(90, 400))])
    with serve(checkpoint(QWEN), "--device", "cpu") as sound:
        expected = sound.post(request)
    # The first image's pass, the second's, and the first of the tokens.
    with serve(checkpoint(QWEN), "--device", "cuda", binary=faulty_binary, env={"FAULTY_PLAN": "r.r.r"}) as server:
        responses = [server.post(request) for _ in range(5)]
    assert responses[0][0] >= 500 and responses[-1] == expected
    assert all(response[0] >= 500 or response == expected for response in responses)


def test_prepared_images(checkpoint, tmp_path):
    def about(*urls):
        return {"kind": "noul", "state": [{"image": url} for url in urls], "question": "Wet?"}

    model, rows = checkpoint(JEV), np.random.default_rng(0).normal(0, 0.2, (6, 128))
    prepare(tmp_path, model, "shot:1", rows)
    prepare(tmp_path, model, "shot:nan", np.where(rows > 0.5, np.nan, rows))
    faults = {
        "model_index_sha256 of another model": {"model_index_sha256": "0" * 64},
        "url_sha256 of another URL": {"url_sha256": ""},
        "lacks a grid_thw": {"grid_thw": [1, 3, 8]},
        'lacks a tensor "rows"': {"grid_thw": [1, 4, 8]},
    }
    with serve(model, "--prepared-images", tmp_path, "--max-image-tokens", 0) as server:
        first = server.ask(about("shot:1"))["probabilities"]
        assert server.post(about("shot:1", "shot:nan"))[0] == 500
        assert server.ask(about("shot:1"))["probabilities"] == first
        prepare(tmp_path, model, "shot:1", -rows)
        assert server.ask(about("shot:1"))["probabilities"] != first
        for cause, changes in {**faults, "not among the prepared ones": None}.items():
            if changes:
                prepare(tmp_path, model, cause, rows, **changes)
            status, body = server.post(about(cause))
            assert status == 400 and cause in json.loads(body)["error"]["message"] and str(tmp_path) not in str(body)
    assert "is not a folder" in run("inspect", model, "--prepared-images", tmp_path / "none").stderr

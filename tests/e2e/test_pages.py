"""The playground and eval's report, in Chromium."""

import base64
import json
import re
import shutil
import subprocess
import sys

import pytest
from harness import run, serve
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from tables import QUESTIONS, as_csv, labelled_rows, sentences, write, write_rows

HOSTILE = '<img src=x onerror=alert(1)> it\'s "$HOME" `id` \\ true 😀'
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture(scope="module")
def tab(browser):
    return browser.new_context(permissions=["clipboard-read", "clipboard-write"]).new_page()


@pytest.fixture(scope="module")
def server(checkpoint):
    with serve(checkpoint("laya"), checkpoint("qwen3.5-0.8b"), checkpoint("vela-0.3b"), "--threads", 1) as running:
        yield running


@pytest.fixture
def page(tab, server):
    """The playground. A script's error, a breach of the page's policy or an outside request fails the test."""
    faults = []
    listeners = {
        "pageerror": lambda error: faults.append(error),
        "console": lambda message: "Content Security" in message.text and faults.append(message.text),
        "request": lambda request: (
            request.url.startswith(("http://127.0.0.1:", "data:", "file:")) or faults.append(request)
        ),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    tab.goto(f"{server.url}/health")
    tab.evaluate("sessionStorage.clear()")
    tab.goto(server.url)
    expect(tab.get_by_label("Model")).to_have_value("laya")
    yield tab
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert not faults


def ask(page):
    """Presses the shortcut, and returns the request and the response."""
    with page.expect_response("**/v1/systemone") as caught:
        page.keyboard.press("Control+Enter")
    expect(page.locator("#status")).not_to_have_text("Asking…")
    return caught.value.request.post_data_json, caught.value.json()


def shown_bars(article):
    return [row.split("\n") for row in article.locator(".row").all_inner_texts()]


def set_questions(page, questions):
    page.get_by_label("Edit as JSON").check()
    page.get_by_label("Questions as JSON").fill(questions if isinstance(questions, str) else json.dumps(questions))


def test_by_keyboard_alone(page):
    def tab_to(name):
        for _ in range(40):
            page.keyboard.press("Tab")
            if page.get_by_role("button", name=name).and_(page.locator(":focus")).count():
                return page.keyboard.press("Enter")
        pytest.fail(f"Tab does not reach {name}")

    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    page.keyboard.press("Control+A")
    page.keyboard.insert_text("Where is my parcel?")
    tab_to("Remove question")
    page.keyboard.press("Enter")  # the focus has moved to Add question
    page.keyboard.type("Which?")
    page.keyboard.press("Tab")
    page.keyboard.type("9\n3 = three")
    request, response = ask(page)
    assert request["state"] == "Where is my parcel?" and list(request["questions"]) == ["mood", "refund", "q3"]
    assert list(request["questions"]["q3"]["criteria"].items()) == [("9", None), ("3", "three")]

    mood, refund, choice = page.locator("article").all()
    answers = response["answers"]
    ranked = sorted(answers["q3"]["probabilities"].items(), key=lambda item: -item[1])
    assert shown_bars(choice) == [[name, f"{p:.1%}"] for name, p in ranked]
    assert shown_bars(refund)[0] == ["yes", f"{answers['refund']['noul']:.1%}"]
    assert shown_bars(mood)[2] == ["2: angry", f"{answers['mood']['probabilities']['2']:.1%}"]
    track, fill = (choice.locator(part).first.bounding_box()["width"] for part in (".track", ".track div"))
    assert fill / track == pytest.approx(ranked[0][1], abs=0.01)
    expect(page.locator("#status")).to_have_text(re.compile(r"\d+ tokens, [\d.]+ ms inference, \d+ ms round trip"))


def test_text_stays_text_and_the_copied_code_runs(page):
    page.locator("#state").fill(f"{HOSTILE}\nJSON")
    set_questions(page, {HOSTILE: {"type": "choice", "instructions": HOSTILE, "criteria": {HOSTILE: None, "b": "c"}}})
    _, response = ask(page)
    expect(page.locator("article h3")).to_contain_text(HOSTILE)
    assert page.locator("main img").count() == 0
    for name, shell in [("curl", "sh"), ("Python", sys.executable)]:
        page.get_by_role("button", name=f"Copy as {name}").click()
        expect(page.locator("#copied")).to_have_text("Copied")
        code = page.evaluate("navigator.clipboard.readText()")
        assert (
            json.loads(subprocess.run([shell], input=code, capture_output=True, text=True, check=True).stdout)
            == response
        )


def test_faults_are_shown_and_nothing_typed_is_lost(page):
    set_questions(page, "{")
    page.keyboard.press("Control+Enter")
    expect(page.get_by_role("alert")).to_contain_text("not valid JSON")
    set_questions(page, {"q": {"type": "score", "criteria": [], "option_order": []}})
    ask(page)
    expect(page.get_by_role("alert")).to_contain_text("422: questions.q.score.criteria")
    page.get_by_label("Edit as JSON").click()
    expect(page.get_by_role("alert")).to_contain_text("stay as JSON")
    set_questions(page, {"q": {"type": "choice", "instructions": "Which?", "criteria": {"a": "b", "c": None}}})
    page.get_by_label("Edit as JSON").uncheck()
    expect(page.get_by_label("Options")).to_have_value("a = b\nc")


def test_a_dropped_image_reaches_the_model(page, tmp_path):
    Image.effect_mandelbrot((96, 64), (-2, -1, 1, 1), 20).save(tmp_path / "a.png")
    data = base64.b64encode((tmp_path / "a.png").read_bytes()).decode()
    page.get_by_label("Model").select_option("qwen3.5-0.8b")
    transfer = page.evaluate_handle(
        """data => {
            const transfer = new DataTransfer();
            const bytes = Uint8Array.from(atob(data), c => c.charCodeAt(0));
            transfer.items.add(new File([bytes], "a.png", {type: "image/png"}));
            return transfer;
        }""",
        data,
    )
    page.dispatch_event("#drop", "drop", {"dataTransfer": transfer})
    expect(page.get_by_alt_text("a.png")).to_have_js_property("naturalWidth", 96)
    request, with_vision = ask(page)
    page.get_by_role("button", name="Remove a.png").click()
    assert request["images"] == [f"data:image/png;base64,{data}"] and with_vision["answers"] != ask(page)[1]["answers"]


def test_spans_are_highlighted_by_code_points_and_sets_are_shown(page):
    state = "😀😀 Zoë <b> " + ". ".join(sentences(3))
    labels = {"criteria": {"name": "a person", "place": "a town"}, "instructions": "Which?", "threshold": 0.3}
    page.get_by_label("Model").select_option("vela-0.3b")
    page.locator("#state").fill(state)
    set_questions(page, {"found": {"type": "span", **labels}, "tags": {"type": "set", **labels}})
    _, response = ask(page)
    spans = sorted(response["spans"]["found"], key=lambda span: span["start"])
    assert spans and page.locator("mark").all_text_contents() == [state[span["start"] : span["end"]] for span in spans]
    assert page.locator(".marked").text_content() == state
    tags = response["sets"]["tags"]
    assert dict(shown_bars(page.locator("article").last)) == {
        name: f"{p:.1%}" for name, p in tags["probabilities"].items()
    }
    assert page.locator("article").last.locator(".top").count() == len(tags["selected"])


def test_a_server_with_a_key(page, checkpoint):
    with serve(checkpoint("laya"), "--threads", 1, "--api-key", "secret") as guarded:
        page.goto(guarded.url)
        expect(page.get_by_label("API key")).to_be_focused()
        page.keyboard.type("secret")
        page.keyboard.press("Enter")
        expect(page.get_by_label("Model")).to_have_value("laya")
        assert "topic" in ask(page)[1]["answers"]
        expect(page.locator("#snippet")).to_contain_text("$ONEPASS_API_KEY")
        assert "secret" not in page.locator("#snippet").inner_text()


def brightness(page, selector, property):
    colour = page.locator(selector).first.evaluate(f"node => getComputedStyle(node).{property}")
    red, green, blue = ((int(part) / 255) ** 2.2 for part in re.findall(r"\d+", colour)[:3])
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05


def assert_reads_well(page, faint):
    for scheme in ["dark", "light"]:
        page.emulate_media(color_scheme=scheme)
        paper = brightness(page, "body", "backgroundColor")
        assert (paper < 0.2) == (scheme == "dark")
        for ink in (brightness(page, selector, "color") for selector in ("h1", faint)):
            assert max(ink / paper, paper / ink) > 4.5
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.set_viewport_size({"width": 1280, "height": 720})


def test_light_dark_and_narrow(page):
    ask(page)
    assert_reads_well(page, ".faint")


def test_the_work_outlasts_a_reload_and_the_questions_are_saved(page, tmp_path):
    page.get_by_label("Model").select_option("qwen3.5-0.8b")
    page.locator("#state").fill(HOSTILE)
    page.get_by_label("Question", exact=True).first.fill(HOSTILE)
    page.get_by_role("button", name="Remove question").last.click()
    Image.new("RGB", (64, 64)).save(tmp_path / "a.png")
    page.locator("#file").set_input_files(tmp_path / "a.png")
    expect(page.locator("#snippet")).to_contain_text("base64")
    request, _ = ask(page)
    page.reload()
    expect(page.get_by_label("Model")).to_have_value("qwen3.5-0.8b")
    assert ask(page)[0] == request and request["images"] and list(request["questions"]) == ["topic", "mood"]
    with page.expect_download() as caught:
        page.get_by_role("button", name="Save q.json").click()
    assert caught.value.suggested_filename == "q.json"
    assert json.loads(caught.value.path().read_text()) == request["questions"]
    set_questions(page, '{"unfinished')
    page.reload()
    expect(page.get_by_label("Questions as JSON")).to_have_value('{"unfinished')


def test_a_trained_model_opens_on_its_questions(page, checkpoint, tmp_path):
    table = write_rows(tmp_path / "in.csv", labelled_rows(40))
    flags = ["--model", checkpoint("modernbert-base"), "--questions", write(tmp_path / "q.json", json.dumps(QUESTIONS))]
    assert run("train", table, "-o", tmp_path / "tickets", *flags).returncode == 0
    with serve(tmp_path / "tickets", checkpoint("laya")) as both:
        page.goto(both.url)
        expect(page.get_by_label("Id").first).to_have_value("team")
        request, response = ask(page)
        assert request["questions"] == QUESTIONS
        titles = page.locator("article h3").all_inner_texts()
        assert ["needs review" in title for title in titles] == list(response["x_review"].values()) == [True] * 3
        page.get_by_label("Model").select_option("laya")
        page.get_by_label("Id").first.fill("mine")
        page.get_by_label("Model").select_option("tickets")
        assert ask(page)[0]["questions"] == QUESTIONS
        page.get_by_label("Model").select_option("laya")
        expect(page.get_by_label("Id").first).to_have_value("mine")


def test_the_report(page, server, tmp_path):
    options = [HOSTILE, "b", "c"]
    questions = write(tmp_path / "q.json", json.dumps({HOSTILE: {"type": "choice", "criteria": options}}))
    table = write(tmp_path / "in.csv", as_csv([["text", "label"], *zip(sentences(60), options * 20, strict=True)]))
    outputs = ["--json", "--fit", tmp_path / "fit.json", "--report", tmp_path / "report.html"]
    result = run("eval", "--url", server.url, "--questions", questions, table, "--label", "label", *outputs)
    fitted = json.loads(result.stdout)["questions"][HOSTILE]["held_out_fitted"]
    page.goto((tmp_path / "report.html").as_uri())
    assert page.locator("h2").inner_text() == HOSTILE and page.locator("img, script, link").count() == 0
    assert page.get_by_role("row", name="Brier score").locator("td").last.inner_text() == f"{fitted['brier']:.4f}"
    cells = [int(text or 0) for text in page.locator(".matrix td").all_inner_texts()[1:]]
    assert cells == [count for row in fitted["confusion"] for count in row]
    dots = page.get_by_role("img", name="Reliability plot").locator(".after circle")
    assert dots.count() == sum(bin["rows"] > 0 for bin in fitted["reliability"])
    assert page.get_by_role("img", name="Coverage plot").locator("polyline").count() == 2
    assert_reads_well(page, ".note")


def test_a_page_from_a_named_origin_can_call_a_server_and_another_cannot(browser, server, checkpoint):
    """The pages are another server's /health, under two names."""
    script = """async url => {
        const headers = {"Authorization": "Bearer key", "Content-Type": "application/json", "X-Request-Id": "1"};
        const body = JSON.stringify({state: "a", questions: {q: {type: "noul", instructions: "Wet?"}}});
        const response = await fetch(url, {method: "POST", headers, body}).catch(() => null);
        return response && [(await response.json()).model, response.headers.get("x-onepass-fingerprint").length];
    }"""
    with (
        serve(checkpoint("laya"), "--api-key", "key", "--cors-origin", server.url) as called,
        browser.new_page() as page,
    ):
        for origin, expected in [(server.url, ["laya", 64]), (f"http://localhost:{server.port}", None)]:
            page.goto(f"{origin}/health")
            assert page.evaluate(script, f"{called.url}/v1/systemone") == expected

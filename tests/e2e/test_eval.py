"""onepass eval against scikit-learn and SciPy, and its calibration files in serve, ask and batch."""

import hashlib
import json
import shutil

import numpy as np
import pytest
from harness import run, serve
from mock_server import mock_server
from scipy import optimize, special, stats
from sklearn import calibration, metrics
from tables import QUESTIONS, as_csv, read_lines, sentences, write

OPTIONS = QUESTIONS["team"]["criteria"]
COUNT = 900
GENERATOR = np.random.default_rng(0)
LOGITS = GENERATOR.normal(0, 1.5, (COUNT, 3))
LABELS = np.array([GENERATOR.choice(3, p=p) for p in special.softmax(LOGITS, axis=1)])
TOLD = special.softmax(2.5 * (LOGITS - [1, 0, -1]), axis=1).round(8).clip(1e-8)  # too sure, and biased
BUCKETS = np.array([int(hashlib.sha256(f'"{i}"'.encode()).hexdigest()[:8], 16) % 100 for i in range(COUNT)])
HELD_OUT = BUCKETS < 30


def respond(request, _):
    told = TOLD[int(request["state"]) if request["state"].isdigit() else 0].tolist()
    answers = {
        "team": {"probabilities": dict(zip(OPTIONS, told, strict=True))},
        "urgent": {"noul": told[0]},
        "risk": {"probabilities": dict(zip("012", told, strict=True))},
    }
    return 200, {"model": "mock", "answers": answers}


@pytest.fixture(scope="module")
def evaluate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("eval")

    def run_rows(rows, *flags, questions=QUESTIONS):
        files = [write(folder / "q.json", json.dumps(questions)), write(folder / "in.csv", as_csv(rows))]
        return run("eval", "--url", url, "--concurrency", 4, "--questions", *files, *flags)

    with mock_server(respond) as url:
        yield run_rows


@pytest.fixture(scope="module")
def fitted(evaluate, tmp_path_factory):
    path = tmp_path_factory.mktemp("fit") / "fit.json"
    rows = [["text", "team", "flag"], *([i, OPTIONS[label], label == 0] for i, label in enumerate(LABELS))]
    result = evaluate(rows, "--label", "team", "--label", "urgent=flag", "--json", "--fit", path, "--hold-out", 30)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["questions"], json.loads(path.read_text())


def check_view(view, told, labels):
    top, right = told.max(axis=1), told.argmax(axis=1) == labels
    assert view["rows"] == len(labels)
    assert view["accuracy"] == pytest.approx(metrics.accuracy_score(labels, told.argmax(axis=1)))
    assert view["brier"] == pytest.approx(metrics.brier_score_loss(labels, told))
    assert view["log_loss"] == pytest.approx(metrics.log_loss(labels, told / told.sum(axis=1, keepdims=True)))
    assert view["confusion"] == metrics.confusion_matrix(labels, told.argmax(axis=1)).tolist()
    interval = stats.binomtest(int(right.sum()), len(labels)).proportion_ci(method="wilson")
    assert view["accuracy_interval"] == pytest.approx(list(interval))
    accuracy, probability = calibration.calibration_curve(right, top, n_bins=10)
    sizes = np.histogram(top, np.linspace(0, 1, 11))[0]
    assert view["calibration_error"] == pytest.approx(np.average(abs(accuracy - probability), weights=sizes[sizes > 0]))
    cases = [(right, top), *((labels == option, told[:, option]) for option in range(told.shape[1]))]
    for cut, (truth, scores) in zip([view["threshold"], *view["option_thresholds"]], cases, strict=True):
        precisions, _, thresholds = metrics.precision_recall_curve(truth, scores)
        reaching = thresholds[precisions[:-1] >= 0.9]
        if len(reaching):
            assert cut["probability"] == pytest.approx(reaching.min()) and cut["rows"] == sum(scores >= reaching.min())
        else:
            assert cut is None


def test_figures_equal_scikit_learns(fitted):
    found, file = fitted
    check_view(found["team"]["all"], TOLD, LABELS)
    check_view(found["team"]["held_out"], TOLD[HELD_OUT], LABELS[HELD_OUT])
    check_view(found["urgent"]["all"], np.stack([1 - TOLD[:, 0], TOLD[:, 0]], axis=1), (LABELS == 0).astype(int))
    fit = file["fits"]["team"]
    adjusted = special.softmax(np.log(TOLD) / fit["temperature"] + fit["biases"], axis=1)
    check_view(found["team"]["held_out_fitted"], adjusted[HELD_OUT], LABELS[HELD_OUT])


def best_fit(rows):
    """The biases and the inverse temperature, by SciPy."""
    logs, labels = np.log(TOLD[rows]), LABELS[rows]

    def loss(point):
        adjusted = special.log_softmax(point[3] * logs + point[:3], axis=1)
        return -adjusted[np.arange(len(labels)), labels].sum() + ((point - [0, 0, 0, 1]) ** 2).sum() / 8

    point = optimize.minimize(loss, np.zeros(4)).x

    def answer_loss(sharpening):
        told = special.softmax(np.exp(sharpening) * (point[3] * logs + point[:3]), axis=1)
        return metrics.log_loss(told.argmax(axis=1) == labels, told.max(axis=1), normalize=False) + 8 * sharpening**2

    return point * np.exp(optimize.minimize_scalar(answer_loss, bounds=(-0.7, 0.7)).x)


def test_by_default_each_row_is_scored_by_a_fit_that_did_not_see_it(evaluate, tmp_path):
    rows = [["text", "team"], *([i, OPTIONS[label]] for i, label in enumerate(LABELS[:300]))]
    result = evaluate(rows, "--label", "team", "--json", "--fit", tmp_path / "fit.json")
    found = json.loads(result.stdout)["questions"]["team"]
    fifths = BUCKETS[:300] // 20
    points = np.array([best_fit(np.flatnonzero(fifths != fifth)) for fifth in range(5)])[fifths]
    told = special.softmax(points[:, 3:] * np.log(TOLD[:300]) + points[:, :3], axis=1)
    assert found["held_out_fitted"]["log_loss"] == pytest.approx(metrics.log_loss(LABELS[:300], told), abs=1e-5)
    assert found["held_out"]["rows"] == found["fit"]["fitted_rows"] == 300
    assert found["fit"]["biases"] == pytest.approx(best_fit(np.arange(300))[:3], abs=1e-4)


def test_the_fit_is_the_optimum_on_the_other_rows_and_undoes_the_fault(fitted):
    found, file = fitted
    fit = file["fits"]["team"]
    assert [*fit["biases"], 1 / fit["temperature"]] == pytest.approx(best_fit(~HELD_OUT), abs=1e-4)
    assert fit["temperature"] == pytest.approx(2.5, rel=0.15) and fit["biases"] == pytest.approx([1, 0, -1], abs=0.2)
    assert fit["fitted_rows"] == sum(~HELD_OUT) and (file["format"], file["version"]) == ("onepass-calibration", 2)
    assert found["team"]["held_out_fitted"]["calibration_error"] < found["team"]["held_out"]["calibration_error"] / 2


def test_a_model_worse_than_chance_is_flattened(evaluate, tmp_path):
    rows = [["text", "team"], *([i, OPTIONS[TOLD[i].argmin()]] for i in range(80))]
    assert evaluate(rows, "--label", "team", "--fit", tmp_path / "fit.json").returncode == 0
    assert json.loads((tmp_path / "fit.json").read_text())["fits"]["team"]["temperature"] >= 500


def test_an_option_with_no_labelled_row_is_left_as_it_was(evaluate, tmp_path):
    kept = np.flatnonzero(LABELS[:400] != 1)
    rows = [["text", "team"], *([i, OPTIONS[LABELS[i]]] for i in kept)]
    flags = ["--label", "team", "--fit", tmp_path / "fit.json", "--hold-out", 30]
    text = evaluate(rows, *flags, "--report", tmp_path / "report.html").stdout
    assert 'has "shipping", so its probability is left as it was' in text
    assert "has &#34;shipping&#34;, so its probability is left as it was" in (tmp_path / "report.html").read_text()
    found = json.loads(evaluate(rows, *flags, "--json").stdout)["questions"]["team"]
    fit = found["fit"]
    assert fit["unlabelled"] == ["shipping"] and fit["biases"][1] == 0

    def adjusted(point, rows):
        told = TOLD[rows]
        told[:, ::2] = told[:, ::2].sum(axis=1, keepdims=True) * special.softmax(
            point[2] * np.log(told[:, ::2]) + point[:2], axis=1
        )
        return told[np.arange(len(rows)), LABELS[rows]]

    seen, unseen = kept[~HELD_OUT[kept]], kept[HELD_OUT[kept]]
    best = optimize.minimize(
        lambda p: -np.log(adjusted(p, seen)).sum() + ((p - [0, 0, 1]) ** 2).sum() / 8, np.zeros(3)
    ).x
    assert [*fit["biases"][::2], 1 / fit["temperature"]] == pytest.approx(best, abs=1e-4)
    assert found["held_out_fitted"]["log_loss"] == pytest.approx(-np.log(adjusted(best, unseen)).mean(), abs=1e-4)


def test_labels_as_people_write_them(evaluate):
    rows = [
        ["text", "team", "urgent", "risk"],
        [0, " Billing", "TRUE", "High"],
        [1, "SALES", "0.0", "1"],
        [2, "", "y", "0.0"],
    ]
    flags = ["--label", "team", "--label", "urgent", "--label", "risk", "--json"]
    result = evaluate([*rows, [3, "other", "no", "low"], [4, "", "", ""]], *flags)
    found = json.loads(result.stdout)["questions"]
    labelled = {name: np.sum(found[name]["all"]["confusion"], axis=1).tolist() for name in found}
    assert labelled == {"team": [1, 0, 1], "urgent": [1, 2], "risk": [1, 1, 1]} and result.returncode == 4
    assert (
        'line 5 is refused: its label "other"' in result.stderr
        and "line 6 is refused: it has no label" in result.stderr
    )


def test_levels_named_by_numbers_are_not_indices(evaluate):
    questions = {"risk": {"type": "score", "criteria": ["1", "2", "3"]}}
    result = evaluate(
        [["text", "stars"], [0, 1], [1, 1], [2, 3], [3, 0]], "--label", "stars", "--json", questions=questions
    )
    assert np.sum(json.loads(result.stdout)["questions"]["risk"]["all"]["confusion"], axis=1).tolist() == [2, 0, 1]


def test_the_text_has_the_figures_and_the_matrix(evaluate):
    rows = [["text", "team"], *([i, OPTIONS[label]] for i, label in enumerate(LABELS[:100]))]
    text = " ".join(evaluate(rows, "--label", "team", "--want-precision", "80%").stdout.split())
    matrix = metrics.confusion_matrix(LABELS[:100], TOLD[:100].argmax(axis=1))
    assert f"Accuracy {np.trace(matrix)}.0%" in text and "Threshold for 80% precision 0." in text
    assert " ".join(map(str, matrix[1])) + " B: shipping" in text


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "--label"),
        (["--label", "answer"], "ID=COLUMN"),
        (["--label", "team=nothing"], 'no column "nothing"'),
        (["--label", "team", "--fit", "/dev/null"], "label more rows"),
        (["--label", "team", "--report", "/nowhere/report.html"], "cannot write"),
        (["--label", "team", "--want-precision", "90"], "such as 0.95"),
    ],
)
def test_mistakes_are_named(evaluate, flags, message):
    result = evaluate([["text", "team"], [0, "sales"]], *flags)
    assert result.returncode in (1, 2) and message in result.stderr and not result.stdout


@pytest.fixture(scope="module")
def calibrated(checkpoint, tmp_path_factory):
    """A model, the arguments that name its labelled file, and a calibration fitted on that."""
    folder = tmp_path_factory.mktemp("calibrated")
    table = write(folder / "in.csv", as_csv([["text", "team"], *zip(sentences(80), OPTIONS * 27, strict=False)]))
    files = ["--questions", write(folder / "q.json", json.dumps({"team": QUESTIONS["team"]})), table]
    assert run("eval", checkpoint("laya"), *files, "--label", "team", "--fit", folder / "fit.json").returncode == 0
    return checkpoint("laya"), files, folder / "fit.json"


def test_serve_ask_and_batch_apply_the_file(calibrated, tmp_path):
    model, files, path = calibrated
    fit = json.loads(path.read_text())["fits"]["team"]
    request = {"state": sentences(1)[0], "questions": {"renamed": QUESTIONS["team"], "urgent": QUESTIONS["urgent"]}}
    plain = json.loads(run("ask", model, input=json.dumps(request)).stdout)
    asked = run("ask", model, "--calibration", path, input=json.dumps(request))
    with serve(model, "--calibration", path) as server:
        served = server.ask(request)
        refit = run("eval", "--url", server.url, *files, "--label", "team", "--fit", tmp_path / "again.json")
    assert served == json.loads(asked.stdout) and '"urgent" is not calibrated' in asked.stderr
    assert served["x_calibrated"] == {"renamed": True, "urgent": False} and "x_calibrated" not in plain
    assert served["answers"]["urgent"] == plain["answers"]["urgent"]
    logits = np.log(list(plain["answers"]["renamed"]["probabilities"].values())) / fit["temperature"] + fit["biases"]
    assert list(served["answers"]["renamed"]["probabilities"].values()) == pytest.approx(special.softmax(logits))
    first = read_lines(run("batch", model, *files, "--calibration", path).stdout)[0]
    assert first["onepass"]["response"]["answers"]["team"] == served["answers"]["renamed"]
    assert refit.returncode == 2 and "calibrates" in refit.stderr


def probabilities(response, name="team"):
    return response["answers"][name]["probabilities"]


def with_fit(plain, fit):
    """What the fit of QUESTIONS["team"] makes of these probabilities."""
    names = [name for name in OPTIONS if name not in fit.get("unlabelled", [])]
    logits = [np.log(plain[name]) / fit["temperature"] + fit["biases"][OPTIONS.index(name)] for name in names]
    shares = special.softmax(logits) * sum(plain[name] for name in names)
    return pytest.approx(plain | dict(zip(names, shares, strict=True)))


def test_a_fit_follows_its_options_by_name(calibrated, tmp_path):
    model, _, path = calibrated
    file = json.loads(path.read_text())
    file["questions"]["risk"] = QUESTIONS["risk"]
    fit = {"temperature": 2, "biases": [1, 0, -1], "unlabelled": ["shipping"]}
    file["fits"] = {"team": fit, "risk": {"temperature": 2, "biases": [1, 0, -1]}}
    questions = {
        "team": QUESTIONS["team"] | {"criteria": OPTIONS[1:] + OPTIONS[:1]},
        "other": QUESTIONS["team"] | {"criteria": [*OPTIONS[1:], "legal"]},
        "risk": QUESTIONS["risk"] | {"criteria": QUESTIONS["risk"]["criteria"][::-1]},
    }
    request = json.dumps({"state": "a", "questions": questions})
    plain = json.loads(run("ask", model, input=request).stdout)
    changed = write(tmp_path / "fit.json", json.dumps(file))
    response = json.loads(run("ask", model, "--calibration", changed, input=request).stdout)
    assert response["x_calibrated"] == {"team": True, "other": False, "risk": False}
    assert probabilities(response) == with_fit(probabilities(plain), fit)
    assert probabilities(response)["shipping"] == probabilities(plain)["shipping"]


@pytest.fixture(scope="module")
def routed(checkpoint, tmp_path_factory):
    folder = shutil.copytree(checkpoint("laya"), tmp_path_factory.mktemp("routed") / "both")
    shutil.copytree(checkpoint("laya-multilingual"), folder / "multilingual")
    return folder


ENGLISH_ROWS = [[f"where is my order {i}", OPTIONS[i % 3]] for i in range(40)]
SPANISH_ROWS = [[f"donde esta mi pedido {i}", OPTIONS[i % 2]] for i in range(30)]
TEAM = {"team": QUESTIONS["team"]}
REQUESTS = [{"state": rows[0][0], "questions": TEAM} for rows in (ENGLISH_ROWS, SPANISH_ROWS)]


def fit_rows(folder, rows, *model):
    """The result, and the calibration, which is left in fit.json."""
    files = [write(folder / "q.json", json.dumps(TEAM)), write(folder / "in.csv", as_csv([["text", "team"], *rows]))]
    result = run("eval", *model, "--questions", *files, "--label", "team", "--fit", folder / "fit.json")
    assert result.returncode == 0, result.stderr
    return result, json.loads((folder / "fit.json").read_text())


def ask_in_each_language(model, *flags):
    with serve(model, *flags) as server:
        return [server.ask(request) for request in REQUESTS]


def test_each_network_of_a_routed_model_gets_the_fit_of_its_own_rows(routed, checkpoint, tmp_path):
    alone = [
        fit_rows(tmp_path, ENGLISH_ROWS, checkpoint("laya")),
        fit_rows(tmp_path, SPANISH_ROWS, routed / "multilingual"),
    ]
    with serve(routed) as server:
        plain = [server.ask(request) for request in REQUESTS]
        _, remote = fit_rows(tmp_path, SPANISH_ROWS + ENGLISH_ROWS, "--url", server.url)
    result, file = fit_rows(tmp_path, SPANISH_ROWS + ENGLISH_ROWS, routed)
    assert file == remote and "The multilingual weights: A temperature" in result.stdout
    networks = [file, *file["other_networks"]]
    assert [network["variant"] for network in networks] == ["english", "multilingual"]
    fitted = ask_in_each_language(routed, "--calibration", tmp_path / "fit.json")
    for network, (_, own), before, after in zip(networks, alone, plain, fitted, strict=True):
        assert network["fingerprint"] == own["fingerprint"]
        assert probabilities(after) == with_fit(probabilities(before), own["fits"]["team"])
    part = run("ask", routed / "multilingual", "--calibration", tmp_path / "fit.json", input=json.dumps(REQUESTS[1]))
    assert json.loads(part.stdout)["answers"] == fitted[1]["answers"]


@pytest.mark.parametrize(
    ("rows", "unfitted", "name"), [(ENGLISH_ROWS + SPANISH_ROWS[:5], 1, "multilingual"), (SPANISH_ROWS, 0, "english")]
)
def test_a_fit_leaves_the_other_networks_answers_alone(routed, tmp_path, rows, unfitted, name):
    result, _ = fit_rows(tmp_path, rows, routed)
    assert ("The multilingual weights: A fit needs 10 rows and there were 5" in result.stdout) == (unfitted == 1)
    flags = ["--calibration", tmp_path / "fit.json"]
    plain, fitted = ask_in_each_language(routed), ask_in_each_language(routed, *flags)
    assert fitted[unfitted] == plain[unfitted] | {"x_calibrated": {"team": False}}
    assert fitted[1 - unfitted]["x_calibrated"] == {"team": True}
    batch = run("batch", routed, "--questions", tmp_path / "q.json", tmp_path / "in.csv", *flags)
    assert f"no calibration was fitted on the {name} weights" in batch.stderr
    assert batch.stderr.count('"team" is not calibrated') == unfitted


@pytest.mark.parametrize("knows_weights", [True, False])
def test_a_file_of_version_1_gives_its_probabilities_on_the_first_network(routed, calibrated, tmp_path, knows_weights):
    """Version 1 had a fit for each order of the options, and the fingerprint of a model's first network or none."""
    fits = {"turned": {"temperature": 3, "biases": [0, 2, 0]}, "team": {"temperature": 0.5, "biases": [0.5, -3, 2.5]}}
    file = {
        "format": "onepass-calibration",
        "version": 1,
        "model": "both",
        "fingerprint": json.loads(calibrated[2].read_text())["fingerprint"] if knows_weights else "",
        "questions": {"turned": QUESTIONS["team"] | {"criteria": OPTIONS[::-1]}, **TEAM},
        "fits": {name: fit | {"fitted_rows": 120, "held_out": {}, "held_out_fitted": {}} for name, fit in fits.items()},
    }
    plain = ask_in_each_language(routed)
    fitted = ask_in_each_language(routed, "--calibration", write(tmp_path / "fit.json", json.dumps(file)))
    assert probabilities(fitted[0]) == with_fit(probabilities(plain[0]), fits["team"])
    assert fitted[1]["answers"] == plain[1]["answers"]


@pytest.mark.parametrize("unread", ["", ', "note": "for the team"'])
def test_a_file_of_version_1_still_opens(checkpoint, tmp_path, unread):
    """Such a file may hold a question's key that no model read, and that a request may no longer have."""
    text = """{"format": "onepass-calibration", "version": 1, "model": "laya", "fingerprint": "",
        "questions": {"q": {"type": "noul", "instructions": "Is it?"UNREAD}},
        "fits": {"q": {"temperature": 1e6, "biases": [0, 1]}}}""".replace("UNREAD", unread)
    result = run(
        "ask", checkpoint("laya"), "--calibration", write(tmp_path / "fit.json", text), "--noul", "Is it?", input="a"
    )
    assert json.loads(result.stdout)["answers"]["q1"]["noul"] == pytest.approx(special.expit(1), abs=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3}, "update onepass"),
        ({"other_networks": [{}] * 4}, "at most 3"),
        ({"other_networks": [{}]}, "temperature above 0"),
        ({"fits": {"team": {"temperature": 1, "biases": [0, 0, 0], "unlabelled": ["x"]}}}, "must list options"),
        ({"format": "other"}, "not a calibration file"),
        ({"fingerprint": "0" * 64}, "other weights"),
        ({"fingerprint": "", "model": "other"}, "which is not loaded"),
        ({"fits": {"team": {"temperature": 0, "biases": [0, 0, 0]}}}, "temperature above 0"),
        ({"fits": {"team": {"temperature": 1, "biases": [0]}}}, "3 biases"),
        ({}, "an earlier calibration file"),
    ],
)
def test_a_wrong_file_is_refused(calibrated, tmp_path, change, message):
    model, _, path = calibrated
    changed = write(tmp_path / "fit.json", json.dumps(json.loads(path.read_text()) | change))
    result = run("ask", model, "--calibration", path, "--calibration", changed, "--noul", "Is it?", input="a")
    assert result.returncode == 2 and message in result.stderr

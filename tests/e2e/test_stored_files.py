"""A calibration and a resume record as release 0.1.0 wrote them for the real ModernBERT-base.

Both name the weights by their fingerprint, and the record names the run's settings by a digest, so neither may change.
"""

import hashlib
import json

import pytest
from harness import run
from tables import read_csv, write

CALIBRATION = (
    '{"format":"onepass-calibration","version":1,\n'
    '"model":"modernbert-'
    'base","fingerprint":"4a443ab5b0cd9d478962c49e1e658a3f6d3bfc8759a60c48b0601f12c4a37ecf",\n'
    '"questions":{\n'
    '"team":{"type":"choice","instructions":"What does the customer ask '
    'about?","criteria":["card_arrival","exchange_rate","pin_blocked"]}},\n'
    '"fits":{\n'
    '"team":{"temperature":0.66986536540331376,"biases":[0.63971516000442541,-0.10518075599251567,-'
    '0.53453440401190999],"fitted_rows":120,"held_out":{"rows":120,"accuracy":0.983333333,"brier":0.0304331438'
    ',"log_loss":0.0630732193,"calibration_error":0.025878253},"held_out_fitted":{"rows":120,"accuracy":0.975,'
    '"brier":0.0526651859,"log_loss":0.114513633,"calibration_error":0.030288109}}}}\n'
)
SETTINGS_DIGEST = "3bfe8fd1736a1ae1ce6514334b736c58225a5c4251afef24d7fa7752166218c3"
TABLE = "text,team\nAn earlier row,card_arrival\nHow do I locate my card?,card_arrival\n"
OUTPUT = (
    "text,team,team.answer,team.probability,onepass.status,onepass.error\n"
    "An earlier row,card_arrival,pin_blocked,0.5,answered,\n"
)


def test_a_killed_and_calibrated_run_of_the_release_goes_on(real_modernbert, tmp_path):
    fitted = json.loads(CALIBRATION)
    record = {
        "format": "onepass-batch",
        "version": 1,
        "model": "modernbert-base",
        "fingerprint": fitted["fingerprint"],
        "input_sha256": hashlib.sha256(TABLE.encode()).hexdigest(),
        "settings_sha256": SETTINGS_DIGEST,
        "output_sha256": hashlib.sha256(OUTPUT.encode()).hexdigest(),
        "output_bytes": len(OUTPUT),
        "rows": 2,
        "answered": 1,
        "refused": 0,
        "cut": 0,
    }
    write(tmp_path / "out.csv.onepass", json.dumps(record))
    output = write(tmp_path / "out.csv", OUTPUT + "How do I loc")
    flags = ["--questions", write(tmp_path / "q.json", json.dumps(fitted["questions"])), "-o", output]
    flags += ["--calibration", write(tmp_path / "fit.json", CALIBRATION)]
    result = run("batch", real_modernbert, write(tmp_path / "in.csv", TABLE), *flags)
    assert result.returncode == 0 and output.read_text().startswith(OUTPUT), result.stderr
    _, resumed = read_csv(output.read_text())
    assert (resumed["text"], resumed["team.answer"]) == ("How do I locate my card?", "card_arrival")
    assert float(resumed["team.probability"]) == pytest.approx(0.999043504, abs=1e-4)

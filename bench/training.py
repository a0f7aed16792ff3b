#!/usr/bin/env python3
"""`onepass train` on BANKING77: accuracy, calibration, marks for review, time and repeatability, beside TF-IDF.

BANKING77 was collected and labelled by Casanueva, Temčinas, Gerz, Henderson and Vulić (PolyAI, 2020), CC BY 4.0. Get
`banking_data/train.csv` and `test.csv` from github.com/PolyAI-LDN/task-specific-datasets. The off-topic messages are
the 1,000 out-of-scope test queries of CLINC150 (Larson and others, 2019), CC BY 3.0. Get `data/data_full.json` from
github.com/clinc/oos-eval. The exit status is 1 if a figure misses its target.
"""

import argparse
import csv
import json
import random
import sys
import tempfile
import time
from pathlib import Path

from common import Json, harness, print_table

Row = dict[str, str]
DRAWS = 3


def read_rows(path: Path) -> list[Row]:
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def write_rows(path: Path, rows: list[Row]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def onepass(*arguments: object) -> str:
    result = harness.run(*arguments, timeout=3600)
    if result.returncode != 0:
        sys.exit(result.stderr)
    return str(result.stdout)


def train(table: Path, folder: Path, *flags: object) -> float:
    """Returns the seconds that the whole command took."""
    start = time.perf_counter()
    onepass("train", table, "--label", "category", "-o", folder, *flags)
    return time.perf_counter() - start


def score(folder: Path, table: Path) -> Json:
    return dict(json.loads(onepass("eval", folder, table, "--json"))["questions"]["category"])


def marked_share(folder: Path, table: Path) -> float:
    marks = [json.loads(line)["onepass"]["review"]["category"] for line in onepass("batch", folder, table).splitlines()]
    return float(sum(marks) / len(marks))


def ten_of_each(rows: list[Row], seed: int) -> list[Row]:
    generator = random.Random(seed)
    intents = sorted({row["category"] for row in rows})
    return [row for name in intents for row in generator.sample([row for row in rows if row["category"] == name], 10)]


def tfidf_accuracy(rows: list[Row], test_rows: list[Row]) -> float:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline
    from sklearn.svm import LinearSVC

    model = make_pipeline(TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True), LinearSVC())
    model.fit([row["text"] for row in rows], [row["category"] for row in rows])
    return float(model.score([row["text"] for row in test_rows], [row["category"] for row in test_rows]))


def measure(train_path: Path, test_path: Path, off_topic: list[Row], scratch: Path) -> list[tuple[str, str, str, bool]]:
    """Returns each figure's name, value and target, and whether the target is met."""
    rows, test_rows = read_rows(train_path), read_rows(test_path)
    tenth = write_rows(scratch / "tenth.jsonl", rows[::10])
    train(tenth, scratch / "again", "--threads", 1)  # this also downloads the encoder, before anything is timed
    tenth_seconds = train(tenth, scratch / "tenth")
    is_same = all(
        path.read_bytes() == (scratch / "again" / path.name).read_bytes() for path in (scratch / "tenth").iterdir()
    )
    seconds = train(train_path, scratch / "all")
    scores = score(scratch / "all", test_path)
    accuracy, error = scores["all"]["accuracy"], scores["all"]["calibration_error"]
    in_domain = scores["review"]["marked"] / scores["all"]["rows"]
    outside = marked_share(scratch / "all", write_rows(scratch / "off-topic.jsonl", off_topic))
    few, few_peer = [], []
    for seed in range(DRAWS):
        train(write_rows(scratch / "few.jsonl", ten_of_each(rows, seed)), scratch / "few", "--overwrite")
        few.append(score(scratch / "few", test_path)["all"]["accuracy"])
        few_peer.append(tfidf_accuracy(ten_of_each(rows, seed), test_rows))
    return [
        ("Accuracy", f"{accuracy:.1%}", "92%", accuracy >= 0.92),
        ("  TF-IDF and a linear SVM", f"{tfidf_accuracy(rows, test_rows):.1%}", "", True),
        ("Calibration error", f"{error:.4f}", "0.03", error < 0.03),
        ("Accuracy from ten rows an intent", ", ".join(f"{each:.1%}" for each in few), "83%", min(few) >= 0.83),
        ("  TF-IDF and a linear SVM", ", ".join(f"{each:.1%}" for each in few_peer), "", True),
        ("Test rows marked for review", f"{in_domain:.1%}", "12%", in_domain <= 0.12),
        ("Off-topic rows marked for review", f"{outside:.1%}", "80%", outside >= 0.8),
        (f"Time for {len(rows)} rows", f"{seconds:.1f} s", "60 s", seconds < 60),
        ("  over the time for a tenth", f"{seconds / tenth_seconds:.1f}", "About 10", seconds / tenth_seconds < 11),
        ("Same files with one thread", str(is_same), "True", is_same),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path, help="BANKING77's training split, with the columns text and category")
    parser.add_argument("test", type=Path, help="its test split")
    parser.add_argument("clinc", type=Path, help="CLINC150's data_full.json")
    arguments = parser.parse_args()
    off_topic = [{"text": text} for text, _ in json.loads(arguments.clinc.read_text())["oos_test"]]
    with tempfile.TemporaryDirectory() as scratch:
        figures = measure(arguments.train, arguments.test, off_topic, Path(scratch))
    table = [
        [name, value, target and f"{target}: {'met' if met else 'MISSED'}"] for name, value, target, met in figures
    ]
    print_table([["Figure", "Measured", "Target"], *table])
    return 0 if all(met for *_, met in figures) else 1


if __name__ == "__main__":
    sys.exit(main())

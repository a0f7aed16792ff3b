"""`train` and `evaluate`, which run the onepass program that the package carries and return its report."""

import json
import logging
import os
import subprocess
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypeAlias, cast

from onepass._library import LIBRARY_PATH
from onepass._session import Error
from onepass._types import Evaluation, Question

_Path: TypeAlias = str | os.PathLike[str]
Table: TypeAlias = _Path | Iterable[Mapping[str, Any]]
"""A file as `onepass batch` reads it, the rows as dicts, or a pandas DataFrame."""
Labels: TypeAlias = str | Sequence[str] | Mapping[str, str]
"""The column of the right answers, several columns, or each question's id with its column."""

_SOME_ROWS_REFUSED = 4
_log = logging.getLogger("onepass")


def _plain(value: Any) -> Any:
    """Turns NumPy's numbers and arrays into Python's, for json."""
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a row holds a {type(value).__name__}, which is not JSON")


def _write_rows(rows: Any, path: Path) -> Path:
    if hasattr(type(rows), "columns") and hasattr(rows, "to_json"):
        rows.to_json(path, orient="records", lines=True, date_format="iso")
        return path
    with path.open("w", encoding="utf-8") as file:
        for row in rows:
            if not isinstance(row, Mapping):
                raise TypeError(f"each row must be a dict of its columns, not a {type(row).__name__}")
            # pandas marks an empty cell with NaN, the one value that differs from itself.
            cells = {name: None if isinstance(cell, float) and cell != cell else cell for name, cell in row.items()}
            print(json.dumps(cells, default=_plain), file=file)
    return path


def _flags(options: Mapping[str, object]) -> list[str]:
    """True is a switch, a list repeats its flag, and None and False are left out."""
    flags = []
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        for item in value if isinstance(value, list) else [value]:
            if item is not None and item is not False:
                flags.append(
                    flag if item is True else f"{flag}={os.fspath(item) if isinstance(item, os.PathLike) else item}"
                )
    return flags


def _listed(names: _Path | Sequence[_Path]) -> list[_Path]:
    return [names] if isinstance(names, str | os.PathLike) else list(names)


def _run(
    command: str,
    models: Sequence[_Path],
    table: Table,
    label: Labels,
    questions: _Path | Mapping[str, Question] | None,
    options: Mapping[str, object],
) -> Evaluation:
    labels = [f"{name}={column}" for name, column in label.items()] if isinstance(label, Mapping) else _listed(label)
    with tempfile.TemporaryDirectory() as folder:
        if isinstance(questions, Mapping):
            text = json.dumps(dict(questions), allow_nan=False)
            questions = Path(folder, "questions")
            questions.write_text(text)
        path = table if isinstance(table, str | os.PathLike) else _write_rows(table, Path(folder, "rows"))
        flags = _flags({"json": True, "label": labels, "questions": questions, **options})
        arguments = [LIBRARY_PATH.with_name("onepass"), command, *flags, "--", *models, path]
        with Path(folder, "report").open("w+b") as report:
            last_note = ""
            with subprocess.Popen(arguments, stdin=subprocess.DEVNULL, stdout=report, stderr=subprocess.PIPE) as child:
                try:
                    for line in child.stderr or ():
                        last_note = line.decode(errors="replace").removeprefix("onepass: ").rstrip()
                        _log.info("%s", last_note)
                except BaseException:
                    child.kill()
                    raise
            if child.returncode < 0:
                raise Error(f"onepass {command} was ended by signal {-child.returncode}")
            if child.returncode not in (0, _SOME_ROWS_REFUSED):
                raise Error(last_note)
            report.seek(0)
            evaluation = cast(Evaluation, json.load(report))
    if evaluation["refused"]:
        _log.warning("%d rows were refused and left out; the log's INFO level says why", evaluation["refused"])
    return evaluation


def train(
    table: Table,
    output: _Path,
    *,
    label: Labels = (),
    questions: _Path | Mapping[str, Question] | None = None,
    model: _Path | None = None,
    column: str | Sequence[str] = (),
    template: str | None = None,
    want_precision: float | None = None,
    report: _Path | None = None,
    overwrite: bool = False,
    encoding: str | None = None,
    delimiter: str | None = None,
    device: str | None = None,
    precision: Literal["default", "f32", "int8", "fp8"] | None = None,
    threads: int | None = None,
    max_len: int | None = None,
) -> Evaluation:
    """Trains a model into the folder `output`, and returns its figures on held-out rows. Raises Error on a fault.

    The keywords mean the same as the flags of `onepass train`.
    """
    options = {
        "output": output,
        "model": model,
        "column": _listed(column),
        "template": template,
        "want_precision": want_precision,
        "report": report,
        "overwrite": overwrite,
        "encoding": encoding,
        "delimiter": delimiter,
        "device": device,
        "precision": precision,
        "threads": threads,
        "max_len": max_len,
    }
    return _run("train", [], table, label, questions, options)


def evaluate(
    model: _Path,
    table: Table,
    *,
    label: Labels = (),
    questions: _Path | Mapping[str, Question] | None = None,
    column: str | Sequence[str] = (),
    template: str | None = None,
    want_precision: float | None = None,
    report: _Path | None = None,
    output: _Path | None = None,
    fit: _Path | None = None,
    calibrations: _Path | Sequence[_Path] = (),
    encoding: str | None = None,
    delimiter: str | None = None,
    device: str | None = None,
    precision: Literal["default", "f32", "int8", "fp8"] | None = None,
    threads: int | None = None,
    max_len: int | None = None,
    truncate: bool = False,
) -> Evaluation:
    """Scores a model's answers against the table's labels. Raises Error on a fault.

    The keywords mean the same as the flags of `onepass eval`.
    """
    options = {
        "column": _listed(column),
        "template": template,
        "want_precision": want_precision,
        "report": report,
        "output": output,
        "fit": fit,
        "calibration": _listed(calibrations),
        "encoding": encoding,
        "delimiter": delimiter,
        "device": device,
        "precision": precision,
        "threads": threads,
        "max_len": max_len,
        "truncate": truncate,
    }
    return _run("eval", [model], table, label, questions, options)

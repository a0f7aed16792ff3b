"""The Session class, which loads models and asks them questions, and the errors that it raises."""

import base64
import collections
import ctypes
import json
import logging
import os
import re
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, cast

from onepass._handle import Handle
from onepass._library import CACHE_OFF, IMAGES_OFF, ErrorStruct, NoteFunction, OptionsStruct, library
from onepass._types import Image, Model, Question, Response, Text

_Name = str | os.PathLike[str]
_NO_DEADLINE = 1e8
_log = logging.getLogger("onepass")

# The library's messages use the names of onepass.h. Session's keywords differ from those in these two cases.
_KEYWORDS = {"deadline_seconds": "deadline", "ONEPASS_IMAGES_OFF": "max_image_tokens=0"}


def _in_keywords(message: object) -> str:
    """Respells the options in a message. A name directly after a quote is a key of the request, and stays."""
    return re.sub(rf"(?<= )({'|'.join(_KEYWORDS)})(?=[.: ])", lambda name: _KEYWORDS[name[0]], str(message))


class Error(Exception):
    """The base class of the errors that onepass raises."""


class LoadError(Error):
    """A model or an option cannot be used."""


class RequestError(Error):
    """A request was not answered. `status` and `body` are what the server would give.

    From `ask_many`, `index` is the place of the state among the states, from 0. Otherwise it is None.
    """

    def __init__(self, status: int, body: dict[str, Any], index: int | None = None) -> None:
        super().__init__(status, body, index)
        self.status = status
        self.body = body
        self.index = index

    def __str__(self) -> str:
        return self._cause() if self.index is None else f"states[{self.index}]: {self._cause()}"

    def _cause(self) -> str:
        detail = self.body.get("detail", self.body)
        if isinstance(detail, list):
            place = ".".join(map(str, detail[0]["loc"][1:]))
            message = _in_keywords(detail[0]["msg"])
            return f"{place}: {message}" if place else message
        return _in_keywords(detail.get("message", detail))


def _c_strings(names: Sequence[_Name]) -> "ctypes.Array[ctypes.c_char_p]":
    return (ctypes.c_char_p * len(names))(*map(os.fsencode, names))


def _count(name: str, value: int | None, bits: int = 31, zero: int = 0) -> int:
    """Checks the range, since ctypes would wrap. The library reads 0 as its default, so a given 0 becomes `zero`."""
    if value is not None and not 0 <= value < 2**bits:
        raise ValueError(f"{name} must be from 0 to {2**bits - 1}, not {value}")
    return 0 if value is None else value or zero


def _image_text(image: Image) -> str:
    if isinstance(image, str) and image.startswith("data:"):
        return image
    return base64.b64encode(image if isinstance(image, bytes) else Path(image).read_bytes()).decode()


class Session:
    """Models on a device. Any number of threads may ask at once, and their requests share forward passes.

    Each model is a short name, a hub id or a folder, and the first is the default. What is missing is downloaded. The
    options mean the same as the flags of `onepass serve`.
    """

    def __init__(
        self,
        *models: _Name,
        device: str = "auto",
        precision: Literal["default", "f32", "int8", "fp8"] = "default",
        threads: int | None = None,
        max_len: int | None = None,
        truncate: bool = False,
        deadline: float = 60,
        cache_bytes: int | None = None,
        max_image_tokens: int | None = None,
        calibrations: Sequence[_Name] = (),
        lora: Literal["merged", "unmerged"] = "merged",
        extras: bool = False,
        zero_shot: bool = False,
        template_file: _Name | None = None,
    ) -> None:
        if isinstance(calibrations, str | os.PathLike):
            calibrations = [calibrations]
        if lora not in ("merged", "unmerged"):
            raise ValueError(f"lora must be merged or unmerged, not {lora!r}")
        options = OptionsStruct(
            size=ctypes.sizeof(OptionsStruct),
            models=_c_strings(models),
            model_count=len(models),
            device=device.encode(),
            precision=precision.encode(),
            threads=_count("threads", threads),
            max_len=_count("max_len", max_len),
            truncate=truncate,
            deadline_seconds=deadline,
            on_note=NoteFunction(lambda _, message: _log.info("%s", message.decode(errors="replace"))),
            cache_bytes=_count("cache_bytes", cache_bytes, 63, CACHE_OFF),
            calibrations=_c_strings(calibrations),
            calibration_count=len(calibrations),
            unmerged_adapters=lora == "unmerged",
            extras=extras,
            zero_shot=zero_shot,
            template_file=None if template_file is None else os.fsencode(template_file),
            max_image_tokens=_count("max_image_tokens", max_image_tokens, zero=IMAGES_OFF),
        )
        error = ErrorStruct()
        pointer = library.onepass_open(options, error)
        if not pointer:
            raise LoadError(_in_keywords(error.message.decode(errors="replace")))
        self._handle = Handle(pointer)
        weakref.finalize(self, self._handle.close)

    @property
    def models(self) -> list[Model]:
        models: list[Model] = []
        with self._handle.borrowed() as session:
            while found := library.onepass_model_at(session, len(models)):
                model = found.contents
                models.append(
                    Model(
                        name=model.name.decode(),
                        description=model.description.decode(),
                        release_date=model.release_date.decode(),
                        revision=model.revision.decode() if model.revision else None,
                        fingerprint=model.fingerprint.decode(),
                    )
                )
                if model.questions:
                    models[-1]["x_questions"] = json.loads(model.questions)
        return models

    def ask(
        self, state: Text, questions: Mapping[str, Question], *, images: Sequence[Image] = (), model: str | None = None
    ) -> Response:
        """Answers the questions about one state. Raises RequestError if it is refused."""
        if isinstance(images, str | bytes | os.PathLike):
            images = [images]
        request = {"model": model, "state": state, "questions": dict(questions)}
        return self.send(request | {"images": list(map(_image_text, images))} if images else request)

    def ask_many(
        self,
        states: Iterable[Text],
        questions: Mapping[str, Question],
        *,
        model: str | None = None,
        concurrency: int = 64,
    ) -> Iterator[Response]:
        """Answers the questions for each state, in order, with `concurrency` states in flight and no deadline.

        A state that is refused raises RequestError with its `index`, after the answers to all states before it.
        """
        # Iterating over one of these types gives letters, keys or columns, which would each be answered.
        if isinstance(states, str | bytes | bytearray | Mapping):
            raise TypeError(f"states must be several states, not a {type(states).__name__}: use ask(), or a list")
        if hasattr(type(states), "columns"):
            raise TypeError(
                f"states must be several states, not a {type(states).__name__}: "
                'pass one column, such as table["text"], or its rows as a list of dicts'
            )
        fields = {"model": model, "questions": dict(questions)}
        json.dumps(fields, allow_nan=False)  # so that no state is blamed for the questions
        return self._answer_each(iter(states), fields, concurrency)

    def send(self, request: Mapping[str, Any]) -> Response:
        """Answers a whole body of POST /v1/systemone, which may hold a model's own fields."""
        return self._finish(self._submit(request, 0))

    def close(self) -> None:
        """Frees the models. A thread that is still asking gets a RuntimeError."""
        self._handle.close()

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _submit(self, request: Mapping[str, Any], deadline: float) -> int:
        return self._handle.submit(json.dumps(dict(request), allow_nan=False).encode(), deadline)

    def _answer_each(self, states: Iterator[Text], fields: dict[str, Any], concurrency: int) -> Iterator[Response]:
        calls: collections.deque[tuple[int, int]] = collections.deque()
        try:
            for index, state in enumerate(states):
                try:
                    calls.append((self._submit(fields | {"state": state}, _NO_DEADLINE), index))
                except (TypeError, ValueError) as error:  # not JSON, such as the NaN of an empty cell
                    while calls:
                        yield self._finish(*calls.popleft())
                    fault = {"loc": ["body", "state"], "msg": str(error), "type": "json_invalid"}
                    raise RequestError(422, {"detail": [fault]}, index) from error
                if len(calls) >= concurrency:
                    yield self._finish(*calls.popleft())
            while calls:
                yield self._finish(*calls.popleft())
        finally:
            for call, _ in calls:
                self._handle.release(call)

    def _finish(self, call: int, index: int | None = None) -> Response:
        try:
            status, body = self._handle.wait(call)
        finally:
            self._handle.release(call)
        if status != 200:
            raise RequestError(status, json.loads(body), index)
        return cast(Response, json.loads(body))

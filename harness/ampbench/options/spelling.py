"""Reads names and numbers as people type them."""

import difflib
import math
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

from ampbench.errors import UsageError
from ampbench.protocols.workload import ShapeValue

SYNONYMS = {
    "float32": "fp32",
    "float16": "fp16",
    "half": "fp16",
    "bfloat16": "bf16",
    "pytorch": "torch",
    "tf": "tensorflow",
    "keras": "tensorflow",
    "flax": "jax",
    "gluon": "mxnet",
    "training": "train",
    "inference": "infer",
    "generation": "generate",
    "ort": "onnxruntime",
    "onnx": "onnxruntime",
    "trt": "tensorrt",
    "float64": "fp64",
    "double": "fp64",
    "float8": "fp8",
    "channelslast": "nhwc",
    "channelsfirst": "nchw",
    "true": "on",
    "yes": "on",
    "false": "off",
    "no": "off",
}


def as_list(value: Any) -> list[Any]:
    """A value that stands alone is a list of one."""
    return list(value) if isinstance(value, (list, tuple)) else [value]


def split(value: object) -> list[str]:
    """Gives the items of "a, b", of ["a", "b"] or of ["a,b", "c"]."""
    return [item.strip() for part in as_list(value) for item in str(part).split(",") if item.strip()]


def choose(what: str, typed: str, choices: Iterable[str], hint: str = "") -> str:
    """Gives the choice that was meant, whatever its case and punctuation."""
    choices = list(choices)
    if typed in choices:
        return typed
    by_key = {_key(choice): choice for choice in choices}
    key = _key(typed)
    for spelling in (key, SYNONYMS.get(key)):
        if spelling in by_key:
            return by_key[spelling]
    near = difflib.get_close_matches(key, by_key, n=1)
    guess = f" Did you mean {by_key[near[0]]}?" if near else ""
    raise UsageError(f"Unknown {what} {typed!r}.{guess} Choose from: {', '.join(choices)}{hint}.")


def canonical(typed: str) -> str:
    return SYNONYMS.get(_key(typed), _key(typed))


def is_among(name: str, typed: Iterable[str] | None) -> bool:
    """Whether any of the typed names means this one."""
    return canonical(name) in map(canonical, typed or ())


def whole_number(what: str, typed: object, most: int, least: int = 1) -> int:
    text = str(typed).strip()
    if not re.fullmatch(r"[0-9]{1,18}", text) or not least <= int(text) <= most:
        raise UsageError(f"{what} must be a whole number from {least} to {most:,}, not {text!r}.")
    return int(text)


def duration(what: str, typed: object, most: int) -> float:
    value = scalar(str(typed))
    if isinstance(value, str) or not 0 < value <= most:
        raise UsageError(
            f"{what} must be a number of seconds above 0 and up to {most:,}, not {str(typed)!r}."
        )
    return float(value)


def percentage(what: str, typed: object, may_be_zero: bool = False, below: int = 100) -> float:
    value = scalar(str(typed).strip().removesuffix("%"))
    if isinstance(value, str) or not 0 <= value < below or not (value or may_be_zero):
        raise UsageError(f"{what} must be a percentage below {below:,}, such as 5, not {str(typed)!r}.")
    return float(value)


def scalar(text: str) -> ShapeValue:
    for number in (int, float):
        try:
            if math.isfinite(value := number(text)):
                return value
        except (ValueError, OverflowError):
            pass
    return text


def _key(text: str) -> str:
    return re.sub(r"[-_\s]", "", unicodedata.normalize("NFKC", text).lower())

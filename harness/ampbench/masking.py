"""Keeps tokens and passwords out of whatever is stored or printed.

A secret becomes `<secret:NAME>`. Its value stays in this process, and is put back only as the user's code
starts. A later process takes the value from the environment variable NAME.
"""

import os
import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain, count
from typing import Any

from ampbench.errors import UsageError

MARK = re.compile(r"<secret:(\w+)>")
# These match a name's last words, in lower case and joined by underscores.
PASSWORD = re.compile(
    r"(^|_)(password|passwd|passphrase|secret|(db|pg|user|smtp|ftp|proxy|redis|mysql)_?(pass|pwd|password))$"
)
TOKEN = re.compile(
    r"(^|_)(token|apikey|authorization|credentials?|cookie|(api|access|secret|private|auth|account)_key)$"
)
MAYBE_TOKEN = re.compile(r"(^|_)(key|auth|pat|sig|signature|sas|dsn)$")  # only if its value looks random
WORD_OF_A_TEXT = re.compile(
    r"(^|_)(pad|eos|bos|eot|unk|sep|cls|mask|start|end|stop|special|placeholder|initializer|image|per|first|next"
    r"|last|new|max|min|num|n|unexpected|invalid|unknown)_token$"
)
NO_VALUE = re.compile(
    r"true|false|none|null|yes|no|on|off|auto|\**|[-$<{\[].*|[~.]?/[\w./-]*\.\w+", re.I | re.S
)
VALUE = re.compile(r"""\\?"([^"\\\n]{1,4096})|'([^'\n]{1,4096})|([^\s'"&;,)\]}\\]{1,4096})""")
# Each is a name, and the form of the value that follows it.
NAMED = [
    (re.compile(r"(?<![\w-])--?([A-Za-z][\w.-]{0,60}) +"), VALUE),
    (re.compile(r"""(?<![\w.-])-{0,2}([A-Za-z_][\w.-]{0,60})(?:=|\\?["']: ?)"""), VALUE),
    # As in YAML or an HTTP header. In prose a plain word may follow, so the value must have a digit.
    (
        re.compile(r"(?<![\w.-])([A-Za-z_][\w.-]{0,60}): (?:Bearer |Basic )?"),
        re.compile(r"(?=\S{0,99}\d)([^\s'\",]{8,4096})"),
    ),
]
SHAPES = {
    "PASSWORD": re.compile(r"://[^\s/:@]{0,99}:(?!<secret:)([^\s/]{1,500})@"),
    "TOKEN": re.compile(
        r"(?<![\w-])(hf_[A-Za-z0-9]{30,}|sk-[\w-]{20,}|gh[pousr]_\w{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}"
        r"|xox[abprs]-[\w-]{10,}|A[KS]IA[A-Z0-9]{16}|AIza[\w-]{35}|wandb_v1_\w{30,}|eyJ[\w-]{8,}\.eyJ[\w-]+\.[\w-]+"
        r"|(?<=Bearer )[\w.~+/=-]{12,}|(?<=hooks\.slack\.com/services/)[\w/]+|(?<=://)\w{20,}(?=@))"
    ),
}
SHORTEST_SOUGHT = 6  # a shorter value is masked only where its name stands, since it may be any word
_values: dict[str, str] = {}  # by name


def masked(text: str) -> str:
    """Masks the values of names such as --token, secrets of well-known shapes, and those seen before."""
    for name, value in _known().items():
        if len(value) >= SHORTEST_SOUGHT and value in text:
            text = _outside_marks(text, value, _mark(name, value))
    spans = []
    for names, values in NAMED:
        for named in (named for named in names.finditer(text) if _may_be_secret(named[1])):
            found = values.match(text, named.end())
            if found and _is_secret(named[1], found[group := found.lastindex or 0]):
                spans.append((*found.span(group), named[1]))
    spans += [(*match.span(1), name) for name, shape in SHAPES.items() for match in shape.finditer(text)]
    parts, done = [], 0
    for start, end, name in sorted(spans):
        if start >= done:
            parts += [text[done:start], _mark(name, text[start:end])]
            done = end
    return "".join([*parts, text[done:]])


def masked_words(words: Sequence[str]) -> list[str]:
    """Masks a command's arguments, in which a value may hold any character."""
    result = []
    for before, word in zip(["", *words], words, strict=False):
        name, equals, value = word.partition("=")
        if re.fullmatch(r"--?[\w.-]+", before) and _is_secret(before, word):
            result.append(_mark(before, word))
        elif equals and re.fullmatch(r"[\w.+-]+", name) and _is_secret(name, value):
            result.append(f"{name}={_mark(name, value)}")
        else:
            result.append(masked(word))
    return result


def masked_value(name: str, value: Any) -> Any:
    """Masks each text in any JSON value. `name` is its key."""
    if isinstance(value, dict):
        return {key: masked_value(key, item) for key, item in value.items()}
    if isinstance(value, (list, tuple)) and all(isinstance(item, str) for item in value):
        return type(value)(masked_words([f"--{name}", *value])[1:])
    if isinstance(value, (list, tuple)):
        return type(value)(masked_value(name, item) for item in value)
    if isinstance(value, str):
        return _mark(name, value) if _is_secret(name, value) else masked(value)
    return value


def revealed(text: str) -> str:
    return MARK.sub(lambda mark: _value_of(mark[1]), text)


def secrets_in(holder: object) -> dict[str, str]:
    """The values of the marks in its `repr`, by name. Raises UsageError if one is not to be had."""
    return {name: _value_of(name) for name in MARK.findall(repr(holder))}


def _value_of(name: str) -> str:
    if not (value := _values.get(name) or os.environ.get(name)):
        raise UsageError(
            f"ampbench stores no secrets. Type the real value in the place of <secret:{name}>, or set the "
            f"environment variable {name} to it."
        )
    _values[name] = value  # so that it is masked again, whatever its name
    return value


def _known() -> dict[str, str]:
    """The longest comes first, since one may hold another."""
    names = filter(_may_be_secret, os.environ)
    found = {name: os.environ[name] for name in names if _is_secret(name, os.environ[name])} | _values
    return dict(sorted(found.items(), key=lambda item: -len(item[1])))


def _outside_marks(text: str, value: str, mark: str) -> str:
    return re.sub(rf"<secret:\w+>|({re.escape(value)})", lambda match: mark if match[1] else match[0], text)


def _mark(name: str, value: str) -> str:
    """It is named after any environment variable that holds the value, so that a pasted command works."""
    chosen = next((known for known, held in _known().items() if held == value), None)
    if not chosen:
        stem, taken = _words(name).upper(), _values.keys() | os.environ.keys()
        numbered = (f"{stem}_{number}" for number in count(2))
        chosen = next(free for free in chain([stem], numbered) if free not in taken)
    _values[chosen] = value
    return f"<secret:{chosen}>"


def _words(name: str) -> str:
    return "_".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", name)).lower()


@lru_cache(maxsize=4096)
def _may_be_secret(name: str) -> bool:
    return any(pattern.search(_words(name)) for pattern in (PASSWORD, TOKEN, MAYBE_TOKEN))


def _is_secret(name: str, value: str) -> bool:
    words = _words(name)
    if PASSWORD.search(words):
        is_secret = True
    elif TOKEN.search(words):
        is_secret = not WORD_OF_A_TEXT.search(words) and not re.fullmatch(r"[\d.]{1,7}", value)
    else:
        is_secret = bool(MAYBE_TOKEN.search(words) and re.fullmatch(r"(?=.*\d)[\w+/=%-]{16,}", value))
    return is_secret and not NO_VALUE.fullmatch(value) and not MARK.search(value)

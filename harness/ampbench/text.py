"""Small helpers for putting users' names and paths into messages, file names and records."""

import os
import platform
import re
import unicodedata
from collections.abc import Iterable, Mapping
from pathlib import Path

NOBODY = ("", "ampbench", "home", "localhost", "tmp")


def slug(text: str) -> str:
    """A short name that is valid on any file system. Different texts may share one."""
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[:48].strip("-") or "x"


def printable(text: str) -> str:
    """The text with control characters spelt out, so that it cannot steer a terminal."""
    return "".join(
        ascii(char)[1:-1] if char != "\n" and unicodedata.category(char) in ("Cc", "Cs") else char
        for char in text
    )


def without_home(text: str) -> str:
    """The text with the home folder written as ~, since run folders get shared."""
    home = str(Path.home()).rstrip("/")
    return re.sub(rf"(?<![\w./-]){re.escape(home)}(?=/)", "~", text) if home else text


def anonymous(text: str) -> str:
    """Takes out anyone's home folder, this user's name in a path or an address, and this host's name."""
    if "/" in text or "@" in text:
        text = re.sub(r"(?<![\w./~-])/(?:(?:home|Users)/[^/\s]+|root)(?=/)", "~", without_home(text))
        users = {os.environ.get("USER", ""), os.environ.get("LOGNAME", ""), Path.home().name} - set(NOBODY)
        for user in map(re.escape, users):
            text = re.sub(rf"(?<=/){user}(?![\w.-])|(?<![\w.-]){user}(?=@)", "USER", text)
    host = platform.node().partition(".")[0]
    if host in text and host.lower() not in NOBODY:
        # A name without a digit or a hyphen may be a plain word, so it must stand where a host's would.
        before = r"(?<![\w-])" if re.search(r"[\d-]", host) else r"(?:(?<=[@/])|(?<=\bhost ))"
        text = re.sub(rf"{before}{re.escape(host)}(\.[a-z][\w-]*\.[\w.-]+)?(?![\w-])", "HOST", text)
    return text


def shareable(text: str) -> str:
    """Makes a text fit for a report that others will read."""
    return printable(anonymous(text))


def listed(words: Iterable[str], conjunction: str = "and") -> str:
    *others, last = words
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def counted(count: int, noun: str) -> str:
    ending = "es" if noun.endswith(("tch", "rch", "nch", "ss")) else "s"  # batches, but epochs
    return f"{count:,} {noun}{'' if count == 1 else ending}"


def assignments(values: Mapping[str, object]) -> str:
    return ", ".join(
        f"{key}={value:.12g}" if isinstance(value, float) else f"{key}={value}"
        for key, value in values.items()
    )

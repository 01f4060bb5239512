"""Findings about a machine, as `doctor` lists them and as a failed cell carries them."""

from dataclasses import dataclass
from typing import Literal

Severity = Literal["ok", "warning", "error"]
NOTHING_TO_DO = "Nothing to do."


@dataclass(frozen=True)
class Finding:
    id: str
    severity: Severity
    message: str
    remedy: str = NOTHING_TO_DO

    def __str__(self) -> str:
        return f"{self.message} {self.remedy}"

"""Changes an object's attributes for a while."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any


@contextmanager
def replaced(owner: Any, /, **values: Any) -> Iterator[None]:
    """Past an instance's `__setattr__`, with which a framework would track the values as parts of a model."""
    own = vars(owner)
    put, remove = (
        (partial(setattr, owner), partial(delattr, owner))
        if isinstance(owner, type)
        else (own.__setitem__, own.pop)
    )
    before = {name: own[name] for name in values if name in own}
    for name, value in values.items():
        put(name, value)
    try:
        yield
    finally:
        for name in values:
            put(name, before[name]) if name in before else remove(name)

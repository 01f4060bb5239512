"""Finds casts whose copies are larger than what they were made from."""

from dataclasses import replace
from typing import Any

from ampbench.messages.experiments import CostlyCast
from ampbench.worker.frameworks.torch.dispatch import OperatorMode
from ampbench.worker.frameworks.torch.places import Places, operator_name
from ampbench.worker.frameworks.torch.widening import NARROW


class CastLog(OperatorMode):
    def __init__(self, places: Places) -> None:
        super().__init__()
        self._places = places
        self._casts: list[tuple[CostlyCast, Any, Any]] = []  # with its source and its copy, kept alive

    def run(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        output = operator(*args, **kwargs)
        if operator.__name__.startswith("_to_copy") and args[0].dtype != output.dtype in NARROW:
            source, copy = args[0].untyped_storage(), output.untyped_storage()
            cast = CostlyCast(self._places.here(operator), source.nbytes(), copy.nbytes())
            self._casts.append((cast, source, copy))
        elif self._casts and not getattr(operator, "is_view", True):
            cast, source, copy = self._casts[-1]
            if cast.place.operator == "cast":  # it is named after the operator that it is for
                place = replace(cast.place, operator=operator_name(operator))
                self._casts[-1] = replace(cast, place=place), source, copy
        return output

    def costliest(self, kept: set[int] | None) -> CostlyCast | None:
        """`kept` has the addresses of what the backward pass needs. Such copies of one source add up."""
        totals: dict[int, CostlyCast] = {}
        for cast, source, copy in self._casts:
            key = copy.data_ptr() if kept is None else source.data_ptr()
            if kept is None or copy.data_ptr() in kept:
                so_far = totals.get(key, replace(cast, copy_bytes=0, copies=0))
                totals[key] = replace(
                    so_far, copy_bytes=so_far.copy_bytes + cast.copy_bytes, copies=so_far.copies + 1
                )
        larger = [cast for cast in totals.values() if cast.copy_bytes > cast.source_bytes]
        return max(larger, key=lambda cast: cast.copy_bytes - cast.source_bytes, default=None)

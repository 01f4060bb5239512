"""Finds plugins by their entry points. Built-in ones register the same way as anyone's."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from importlib.metadata import EntryPoint, entry_points
from typing import TypeVar, cast

from ampbench.errors import UsageError
from ampbench.protocols.collector import Collector
from ampbench.protocols.device import Vendor
from ampbench.protocols.framework import Framework
from ampbench.protocols.workload import Workload

Plugin = TypeVar("Plugin")


class Registry(Mapping[str, Plugin]):
    """Loads a plugin only when it is asked for, so a broken one costs only its own users."""

    def __init__(self, group: str) -> None:
        self._group = group

    @cached_property
    def _entries(self) -> dict[str, EntryPoint]:
        return {entry.name: entry for entry in entry_points(group=self._group)}

    def __getitem__(self, name: str) -> Plugin:
        entry = self._entries[name]
        try:
            return cast(Plugin, entry.load())
        except Exception as error:
            raise UsageError(f"The plugin {name!r} ({entry.value}) failed to load: {error!r}") from error

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._entries))

    def __len__(self) -> int:
        return len(self._entries)


workloads: Registry[Workload] = Registry("ampbench.workloads")
frameworks: Registry[Framework] = Registry("ampbench.frameworks")
vendors: Registry[type[Vendor]] = Registry("ampbench.devices")
collectors: Registry[type[Collector]] = Registry("ampbench.collectors")

"""Averages one cell's samples over the windows in which it was timed."""

from typing import Any

import pandas as pd

from ampbench.store.stored_run import COLUMNS

WINDOW = ["round", "rank", "node", "window"]
# CPU time moves in ticks of 10 ms, so a rate over less than this is mostly rounding.
SHORTEST_RATE_SECONDS = 0.1
COUNTERS = ("cpu_seconds", "others_cpu_seconds", "energy_j")
PEAKS = ("rss_bytes", "device_memory_bytes", "process_device_memory_bytes", "board_memory_bytes")
# What the card does as a whole says nothing of one worker while others use it too.
WHOLE_DEVICE = [
    "gpu_util",
    "tensor_util",
    "power_w",
    "energy_j",
    "device_memory_bytes",
    "board_memory_bytes",
    "board_power_w",
]


def attributable(samples: pd.DataFrame, shared: bool) -> pd.DataFrame:
    return samples.drop(columns=WHOLE_DEVICE, errors="ignore") if shared else samples


def settled(samples: pd.DataFrame, lag_seconds: float) -> pd.DataFrame:
    """The samples that reflect only timed work, given how far back the device's sensors average."""
    if not lag_seconds:
        return samples
    return samples[(samples["elapsed"] >= lag_seconds) & ~samples["edge"].astype(bool)]


def rate(samples: pd.DataFrame, counter: str) -> float | None:
    """How fast a counter grew, a second, within windows."""
    if counter not in samples:
        return None
    # On tables this small, pandas' groupby would take most of a large report's time.
    windows: dict[tuple[int, ...], list[tuple[float, float]]] = {}
    columns = (samples[name].tolist() for name in (*WINDOW, "elapsed", counter))
    for *window, elapsed, count in zip(*columns, strict=True):
        if pd.notna(count):
            windows.setdefault(tuple(window), []).append((elapsed, count))
    seconds, growth = (sum(each[-1][part] - each[0][part] for each in windows.values()) for part in (0, 1))
    return growth / seconds if seconds > 0 else None


def averages(samples: pd.DataFrame, lag_seconds: float) -> dict[str, Any]:
    steady = settled(samples, lag_seconds)
    found: dict[str, Any] = {}
    for name in samples.columns.difference([*COLUMNS["sample"], *COUNTERS], sort=False):
        values = (samples if name in PEAKS else steady)[name].dropna()
        if values.empty:
            continue
        if isinstance(values.iloc[0], str):
            found[name] = ", ".join(sorted({word for text in values for word in text.split(", ") if word}))
        else:
            found[name] = float(values.max() if name in PEAKS else values.mean())
    if (cores := rate(samples, "cpu_seconds")) is not None:
        found["cpu_util"] = 100 * cores
    if (cores := rate(samples, "others_cpu_seconds")) is not None:
        found["others_cpu_util"] = max(100 * cores, 0)
    if "throttle_reasons" in found:
        found["throttled_share"] = float(steady["throttle_reasons"].dropna().astype(bool).mean())
    # The energy counter misses nothing between samples, so it is preferred to sampled power.
    if watts := rate(steady, "energy_j"):
        found["power_w"] = watts
    return found


def group_averages(samples: pd.DataFrame, lag_seconds: float) -> dict[str, Any]:
    """Power and CPU time add up over the workers. The rest are their mean, or their highest peak."""
    found = averages(samples, lag_seconds)
    workers = {place: averages(own, lag_seconds) for place, own in samples.groupby(["node", "rank"])}
    for name in ("power_w", "cpu_util"):
        found.pop(name, None)
        if workers and all(name in each for each in workers.values()):
            found[name] = sum(each[name] for each in workers.values())
    found.pop("others_cpu_util", None)
    if "cpu_util" in found and all("others_cpu_util" in each for each in workers.values()):
        nodes: dict[object, list[dict[str, Any]]] = {}
        for (node, _), each in workers.items():
            nodes.setdefault(node, []).append(each)
        # To a node's first worker, the rest of its cell's workers are others.
        strangers = (
            first["others_cpu_util"] - sum(each["cpu_util"] for each in rest)
            for first, *rest in nodes.values()
        )
        found["others_cpu_util"] = max(0, *strangers)
    return found


def over_time(samples: pd.DataFrame, lag_seconds: float) -> pd.DataFrame:
    """`gpu_util` and `cpu_util` against `seconds` of timed work, with the windows laid end to end."""
    windows = samples.groupby(WINDOW)
    lengths = windows["elapsed"].max()
    starts = (lengths.cumsum() - lengths).rename("start")
    series = pd.DataFrame({"round": samples["round"]})
    series["seconds"] = samples.join(starts, on=WINDOW)["start"] + samples["elapsed"]
    if "gpu_util" in samples:
        series["gpu_util"] = settled(samples, lag_seconds)["gpu_util"].astype(float)
    if "cpu_seconds" in samples:
        span = windows["elapsed"].diff()
        used = samples["cpu_seconds"].astype(float).groupby([samples[key] for key in WINDOW]).diff()
        series["cpu_util"] = (100 * used / span).where(span >= SHORTEST_RATE_SECONDS)
    return series

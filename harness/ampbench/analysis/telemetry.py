"""Averages one cell's samples over the windows in which it was timed."""

from typing import Any

import pandas as pd

from ampbench.store.stored_run import COLUMNS

WINDOW = ["round", "rank", "node", "window"]
# CPU time moves in ticks of 10 ms, so a rate over less than this is mostly rounding.
SHORTEST_RATE_SECONDS = 0.1
COUNTERS = ("cpu_seconds", "others_cpu_seconds", "energy_j")
PEAKS = ("rss_bytes", "device_memory_bytes", "process_device_memory_bytes", "board_memory_bytes")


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
    seconds, growth = (sum(seen[-1][part] - seen[0][part] for seen in windows.values()) for part in (0, 1))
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
    nodes = [
        [averages(worker, lag_seconds) for _, worker in node.groupby("rank")]
        for _, node in samples.groupby("node")
    ]
    workers = [worker for node in nodes for worker in node]
    for name in ("power_w", "cpu_util"):
        found.pop(name, None)
        if workers and all(name in worker for worker in workers):
            found[name] = sum(worker[name] for worker in workers)
    found.pop("others_cpu_util", None)
    if "cpu_util" in found and all("others_cpu_util" in worker for worker in workers):
        # To a node's first worker, the rest of its cell's workers are others.
        others = (first["others_cpu_util"] - sum(peer["cpu_util"] for peer in rest) for first, *rest in nodes)
        found["others_cpu_util"] = max(0, *others)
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

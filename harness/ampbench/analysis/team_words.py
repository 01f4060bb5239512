"""What several workers gain and lose, in sentences."""

from ampbench.analysis import figures
from ampbench.analysis.frames import Row
from ampbench.analysis.notes import trustworthy
from ampbench.text import listed


def share_with_interval(row: Row, key: str) -> str:
    value, low, high = (row[key + part] for part in ("", "_low", "_high"))
    return f"{round(100 * value)}%" + ("" if low is None else f" ({round(100 * low)} to {round(100 * high)})")


def has_straggler(row: Row) -> bool:
    return bool(row["slowest_lag_low"] and row["slowest_lag_low"] > 1)


def headline(rows: list[Row]) -> str:
    sound = [row for row in rows if row["members"] and trustworthy(row) and row["role"] != "control"]
    if not sound:
        return ""
    if rows[0]["ranks"] == 1:
        best = max(sound, key=lambda row: row["throughput"])
        total = figures.significant(best["throughput"])
        return f"The devices total {total} samples/s in {best['precision']}. {_losses(best)}"
    # Of each precision's ways to communicate, the table has the rest.
    shown = [row for row in sound if not row["variant"]] or sound
    shares = listed(
        f"{share_with_interval(row, 'scaling_efficiency')} in {row['precision']}" for row in shown
    )
    return f"Scaling efficiency over {rows[0]['ranks']} ranks is {shares}."


def findings(row: Row) -> str | None:
    if not row["members"] or row["ranks"] == 1:
        return None
    sentences = []
    if row["comm_bytes_saved"]:
        sentences.append(
            f"Compression saves {figures.size(row['comm_bytes_saved'])} of each rank's "
            f"{figures.size(row['comm_bytes'] + row['comm_bytes_saved'])} of gradients a step"
            + (
                "."
                if row["comm_error"] is None
                else f", and adds an error of {figures.percent(row['comm_error'])}."
            )
        )
    if has_straggler(row):
        member = row["members"][row["slowest_rank"]]
        where = member["device"] + f" of node {member['node']}" * bool(member["node"])
        lag = figures.ratio_with_interval(row["slowest_lag"], row["slowest_lag_low"], row["slowest_lag_high"])
        sentences.append(
            f"Rank {member['rank']} ({where}) holds the others back: its step takes {lag} as long."
        )
    return " ".join(sentences) or None


def _losses(row: Row) -> str:
    losing = [each for each in row["members"] if each["loss" if each["loss_low"] is None else "loss_low"] > 0]
    phrases = [f"{each['device']} loses {share_with_interval(each, 'loss')}" for each in losing]
    if rest := [each["device"] for each in row["members"] if each not in losing]:
        phrases.append(f"{listed(rest)} show{'s' * (len(rest) == 1)} no measurable loss")
    return f"Against running alone, {listed(phrases)}."

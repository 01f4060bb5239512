"""The evidence for a cause of slowness, and what to expect from its remedy."""

from ampbench.analysis.causes.account import joined
from ampbench.analysis.causes.waiting import LEAST_COMMUNICATION_SHARE
from ampbench.analysis.result import Cause, CellResult, Readings
from ampbench.figures import duration, flops, percent, significant, size, times
from ampbench.protocols.auditable import Geometry
from ampbench.report.wording.causes import lines
from ampbench.report.wording.engagement import engagement_problem
from ampbench.report.wording.places import starting
from ampbench.text import listed

GAINS = {
    "input-bound": "{} the throughput once the loader keeps up",
    "outside-the-steps": "{} the throughput without all of that time, as an estimate",
    "host-bound": "{} the throughput at twice the batch",
    "small-batch": "{} the throughput at twice the batch",
    "communication-bound": "At most {} the throughput with free communication",
    "contended": "Roughly {} the throughput if time is shared evenly now; measure again when it is idle",
    "throttled": "Up to {} the throughput at full clocks",
    "not-engaged": "{} the throughput once it engages",
    "slow-operator": "{} the throughput without that extra time, as an estimate",
    "misaligned": "{} the throughput when padded",
    "fp32-arithmetic": "{} the throughput with that arithmetic in the format, as an estimate",
    "slow-line": "{} the throughput without that time, as an estimate",
}


def evidence(cause: Cause, result: CellResult) -> str:
    text = _on_waiting(cause, result) or _on_the_device(cause, result) or _on_memory(cause, result)
    text = text or _on_arithmetic(cause, result)
    return text + lines.on_lines(cause.facts["account"]) if "account" in cause.facts else text


def _utilisation(own: Readings, usual: Readings | None, baseline: str) -> str:
    usual, clauses = usual or Readings(), []
    for name, load, before in (("GPU", own.gpu_util, usual.gpu_util), ("CPU", own.cpu_util, usual.cpu_util)):
        if load is not None:
            against = "" if before is None else f" ({before:.0f}% in {baseline})"
            clauses.append(f"{name} utilisation is {load:.0f}%{against}")
    return ", and ".join(clauses)


def _on_waiting(cause: Cause, result: CellResult) -> str:
    text, facts = "", cause.facts
    match cause.id, facts:
        case "input-bound" | "host-bound", {"usual": usual, "cores": cores}:
            on_a_cpu = f"of {100 * cores}% at most, and the speed hardly differs"
            text = _utilisation(result.readings, usual, facts["baseline"])
            text += f", {'so the card often waits' if facts['on_card'] else on_a_cpu}."
            if facts["live_data"]:
                text += " A slow loader and launch overhead both look like this."
        case "input-bound", {"live": live, "cached": cached, "alone": alone}:
            text = (
                f"{significant(live)} samples/s with the live loader, {significant(cached)} with cached "
                f"batches, and {significant(alone)} from the loader alone."
            )
            if "decoding" in facts:
                work = "decoding" if facts["decoding"] else "waiting, as for a disk or a network"
                text += f" Alone it keeps {facts['loader_cores']:.2f} cores busy, so it is {work}."
        case "outside-the-steps", _:
            text = (
                f"{percent(result.timing.outside_step_share or 0)} of the time goes to what lies between the "
                "steps, such as loading data, rollouts, evaluation, logging and checkpoints."
            )
        case "host-bound", {"threads": used, "better_threads": better, "threads_gain": gain, "cores": cores}:
            counts = f"with the thread count at {better} as at {used}"
            text = f"On {cores} cores, the step is {times(gain)} as fast {counts}."
        case "host-bound" | "small-batch", {"doubled": doubled, "step_ratio": ratio, "fixed_share": fixed}:
            text = (
                f"A step with {'twice' if doubled else 'half'} the batch takes {ratio:.2f} times as long, so "
                f"{percent(fixed)} of it is fixed cost."
            )
            text += f" {_on_launching(cause, result)}" if "calls" in facts else ""
            if working := facts.get("working_share"):
                text += (
                    f" Operators run for {percent(working)} of the step, so the host is not the limit: they "
                    "are too small to fill the device, or work on the weights and not the batch."
                )
        case "host-bound", {"calls": _}:
            text = _on_launching(cause, result)
        case "communication-bound", {"in_every_round": in_every_round}:
            sent, silent = result.scaling.comm_bytes or 0, result.scaling.silent_throughput or 0
            text = (
                f"{significant(result.throughput.value)} samples/s while the ranks average {size(sent)} of "
                f"gradients a step, and {significant(silent)} while they do not."
            )
            if not in_every_round:
                text += f" In one round the gap was under {percent(LEAST_COMMUNICATION_SHARE)}."
            elif not cause.confirmed:
                text += " The rounds are too few or too noisy to be sure of that gap."
    return text


def _on_launching(cause: Cause, result: CellResult) -> str:
    facts = cause.facts
    share = percent(facts["account"].seconds / (result.timing.step_seconds or 1))
    waits = (
        f"The host waits for the GPU {lines.how_often(facts['waits'])} a step. "
        if facts["waits"] >= 1
        else ""
    )
    return f"{waits}Launching a step's {facts['calls']:,.0f} operators, and Python, take {share} of it."


def _on_the_device(cause: Cause, result: CellResult) -> str:
    read, others = result.readings, result.readings.other_processes or 0
    reported = (
        f"The card reported {read.throttle_reasons} in {percent(read.throttled_share or 0)} of its readings"
    )
    match cause.id, cause.facts:
        case "throttled", {"clock": clock, "top": top}:
            return f"{reported}, and ran at {clock:,.0f} of {top:,.0f} MHz."
        case "throttled", _:
            return f"{reported}; its clocks could not be read."
        case "contended", {"idle": idle, "timed": timed, "cores": cores}:
            return (
                f"Other processes keep {idle:.1f} of {cores} cores busy while ampbench's workers wait, and "
                f"{timed:.1f} while this precision is timed."
            )
        case "contended", {"timed": timed, "cores": cores}:
            return f"Other processes kept {timed:.1f} of {cores} cores busy."
        case "contended", {"idle": idle}:
            sharing = f", with {others:.0f} other process(es) on it" if others else ""
            return f"The card is {idle:.0f}% busy while ampbench's workers wait{sharing}."
        case "contended", _:
            return f"The GPU was shared with {others:.0f} other {'process' if others < 1.5 else 'processes'}."
        case "gpu-unused", {"usual": usual, "baseline": baseline}:
            return f"{_utilisation(read, usual, baseline)}, so the work is probably not on this card."
        case "memory-spill", {"held": held, "capacity": capacity}:
            return (
                f"It held {size(held)} on a card of {size(capacity)}, so the rest lay in the host's memory."
            )
    return ""


def _on_memory(cause: Cause, result: CellResult) -> str:
    name, baseline, (own, before) = result.label, cause.facts["baseline"], cause.facts.get("peaks", (0, 0))
    peaks = (
        f"At the peak, tensors take {size(own)}, against {size(before)} in {baseline}. "
        if own and before
        else ""
    )
    match cause.id, cause.facts:
        case "costly-cast", {"held": held}:
            copied = held.copied
            copies = f"{copied.times:,.0f} copies" if copied.times > 1 else "a copy"
            return (
                f"{peaks}{starting(lines.holder(held))} hold {size(held.bytes)}. That includes {copies} of "
                f"{lines.tensor_words(copied)}, taking {size(copied.times * copied.copy_bytes)}."
            )
        case "more-memory", {"larger": larger}:
            clauses = (f"{size(held.bytes - usual)} more in {lines.holder(held)}" for held, usual in larger)
            return f"{peaks}It holds {listed(clauses)}."
        case "more-memory", {"metered": (held, usual)}:
            beside = "So the excess is not in tensors that these steps made." if peaks else ""
            metered = f"Its {result.readings.memory_meter} is {size(held)}, against {size(usual)}."
            return f"{metered} {peaks}{beside}".rstrip()
        case "growing-memory", {"held": held, "growth": growth}:
            return (
                f"Every profiled step left {size(growth)} more in tensors, of which {size(held.growth)} came "
                f"from {lines.holder(held)}."
            )
        case "growing-memory", {"resident": resident, "steps": steps}:
            return (
                f"The process grew by {size(resident)} or more in each round's {steps:,.0f} timed steps, and "
                "no tensors on the device were seen to pile up."
            )
        case "memory-not-activations", {"share": share, "split": split, "usual_bytes": usual}:
            parts = listed(f"{size(held)} of {part}" for part, held in split.items() if held)
            return (
                f"Activations are {percent(share)} of what a step holds in {baseline}. {name} holds {parts}: "
                f"{size(sum(split.values()))} against {size(usual)}."
            )
        case "memory-not-activations", {"held": held, "state": state, "usual_bytes": usual}:
            return (
                f"Memory is {size(held)} against {size(usual)} in {baseline}; weights, gradients and "
                f"optimizer state take about {size(state)} or more."
            )
    return ""


def _on_arithmetic(cause: Cause, result: CellResult) -> str:
    name, baseline = result.label, cause.facts["baseline"]
    match cause.id, cause.facts:
        case "not-engaged", _:
            wide = cause.facts.get("wide")
            where = f" {lines.on_wide_arithmetic(wide)}" if wide else ""
            return f"{engagement_problem(result, name)}{where}"
        case "fp32-arithmetic", {"wide": wide}:
            return lines.on_wide_arithmetic(wide)
        case "slow-line", {"lines": pairs}:
            return " ".join(lines.on_an_unchanged_line(pair, name, baseline) for pair in pairs)
        case "tf32-baseline", {"over_fp32": speedup}:
            over_tf32 = result.timing.reference_speedup.value
            return (
                f"{name} runs at {times(speedup)} the speed of true {baseline}, but {times(over_tf32)} that "
                f"of TF32, which alone gives {times(speedup / over_tf32)}."
            )
        case "no-fast-path", {"rates": rates, "caveat": caveat, "narrow": narrow}:
            clauses = "; ".join(
                f"a large {kind} runs at {flops(own)} in {name} and {flops(usual)} in {baseline}"
                for kind, (own, usual) in rates.items()
            )
            text = f"On this device {clauses}." + (f" The reason: {caveat}." if caveat else "")
            spent = f"A step spends {duration(narrow.seconds)} on arithmetic in {name}."
            return f"{spent}{lines.on_lines(narrow)} {text}" if narrow else text
        case "no-fast-path", {"speed": speed, "caveat": caveat}:
            return f"It runs at {times(speed)} the speed, and {caveat}."
        case "slow-operator", {"slow": slow}:
            return " ".join(lines.on_a_slow_operator(pair, name, baseline) for pair in slow)
        case "little-matmul", {"share": share, "others": others}:
            rest = [f"{operator} ({duration(own.seconds)})" for operator, own in list(others.items())[:3]]
            whole = f"the {baseline} step's computing"
            text = f"Matmuls, convolutions and attention take {percent(share)} of {whole}."
            if rest:
                text += f" The heaviest of the rest: {listed(rest)}."
            return text + lines.on_lines(joined(others.values()))
        case "little-matmul", {"tensor_core_share": share}:
            return f"Kernels on tensor cores take {percent(share)} of the card's time."
        case "little-matmul", _:
            return "The model has no matmul, convolution or attention."
        case "misaligned", {"helped": helped}:
            clauses = "; ".join(
                f"{odd.layer} ({_sizes(odd.geometry)}) takes {duration(odd.seconds)}, and "
                f"{duration(odd.padded_seconds)} when padded ({_sizes(odd.padded)})"
                for odd in helped
            )
            return f"In a forward pass, {clauses}."
        case "misaligned", {"share": share, "example": odd}:
            example = f"{odd.layer} ({_sizes(odd.geometry)})"
            return (
                f"{percent(share)} of the arithmetic has sizes that are not multiples of 8, as in {example}."
            )
    raise ValueError(f"The cause {cause.id} has no words for the facts {list(cause.facts)}.")


def expectation(cause: Cause) -> str | None:
    gain, speedup, baseline = cause.expected_gain, cause.expected_speedup, cause.facts["baseline"]
    match cause.id, cause.facts:
        case "tf32-baseline", _ if speedup:
            return f"{times(speedup)} from switching AMP on in code that has TF32 on."
        case "little-matmul", _ if speedup:
            return f"By Amdahl's law, at most {times(speedup)} from faster matmuls, however fast."
        case "no-fast-path", _ if gain:
            speed = f"{times(gain)} the throughput back" if gain > 1.1 else "The same speed"
            return f"{speed} in {baseline}."
        case "costly-cast", {"held": held}:
            return f"Up to {size(held.bytes)} less memory."
        case "memory-not-activations", {"share": share}:
            most = percent(share / 2)
            return f"No change in speed. At this batch size AMP can save at most {most} of that memory."
    if not gain:
        return None
    text = "{} the throughput with that count" if "threads" in cause.facts else GAINS[cause.id]
    then = f", and then a speed-up of {times(speedup)} over {baseline}" if speedup else ""
    return f"{text.format(times(gain))}{then}."


def _sizes(geometry: Geometry) -> str:
    return f"{geometry.inputs} to {geometry.outputs}"

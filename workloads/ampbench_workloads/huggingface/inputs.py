"""Ordinary inputs for pretrained models, whose activations on noise are unlike those in use."""

import numpy as np
from numpy.typing import NDArray

TEXT = (
    "The ferry leaves the harbour at six each morning, and on most days it reaches the island before eight. "
    "Last winter a storm kept it in port for nine days, so the shop ran out of flour, milk and batteries. "
    "What would you have done? The baker borrowed a fishing boat, crossed in the dark, and came back with "
    "forty sacks. Since then the council has kept a store of food in the old school, enough for three weeks. "
    "Translate the notice into German and French, because many visitors cannot read it. "
    "Prices rose by 4.5% in 2019, but the number of passengers kept growing. "
    "Scientists who study the seabirds say that the colony is larger than at any time in the past century. "
    "Please close the gate behind you, keep dogs on a lead, and take your rubbish home. "
)


def pictures(count: int, size: int = 256) -> list[NDArray[np.uint8]]:
    """Random pictures whose contrast falls with spatial frequency, as a photograph's does."""
    generator = np.random.default_rng(0)
    frequency = np.hypot(np.fft.fftfreq(size)[:, None], np.fft.rfftfreq(size)) + 1 / size
    made = []
    for _ in range(count):
        noise = generator.standard_normal((1, size, size)) + 0.4 * generator.standard_normal((3, size, size))
        field = np.fft.irfft2(np.fft.rfft2(noise) / frequency, (size, size))
        pixels = 120 + 55 * (field - field.mean()) / field.std()
        made.append(pixels.clip(0, 255).astype(np.uint8).transpose(1, 2, 0).copy())
    return made


def sounds(count: int, rate: int, seconds: float) -> list[NDArray[np.float32]]:
    """Random sounds with a voice's harmonics, which swell and fade as syllables do."""
    generator = np.random.default_rng(0)
    time = np.arange(round(rate * seconds)) / rate
    made = []
    for _ in range(count):
        pitch = generator.uniform(100, 220) * (1 + 0.1 * np.sin(2 * np.pi * generator.uniform(0.5, 2) * time))
        phase = 2 * np.pi * np.cumsum(pitch) / rate
        voice = sum(generator.uniform(0.2, 1) * np.sin(order * phase) / order for order in range(1, 16))
        syllables = np.sin(np.pi * generator.uniform(3, 5) * time) ** 2
        hiss = 0.003 * generator.standard_normal(len(time))
        made.append((0.1 * voice * syllables + hiss).astype(np.float32))
    return made

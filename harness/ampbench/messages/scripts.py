"""What a worker learns of a user's script."""

from dataclasses import dataclass, field

from ampbench.messages.faults import Place

OWN = "own"  # the precision in which a script runs as it is written


@dataclass(frozen=True)
class ScriptSurvey:
    """From its first steps, run as written."""

    mode: str
    own_format: str | None  # of its own AMP, if it has any
    batch_size: int | None  # None if its samples cannot be counted
    idle_autocast: str | None = None  # the kind of device that its autocast is for, if not the one in use
    other_models: list[str] = field(default_factory=list)  # how the names of their layers start
    applies_a_recipe: bool = False


@dataclass(frozen=True, kw_only=True)
class OwnLoop:
    """What a script's own AMP loop did. Each place is None unless that happened."""

    opened_autocast: bool = False
    used_a_scaler: bool = False
    outside_autocast: Place | None = None  # a model was called there with autocast off
    clipped_while_scaled: Place | None = None
    stepped_while_scaled: Place | None = None
    rescaled_before_the_step: Place | None = None
    scaler_made_again: Place | None = None
    narrowed_weights: Place | None = None
    backward: Place | None = None
    optimizer_step: Place | None = None

"""`ampbench converge`: trains on real images in each precision, a seed a round."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ampbench import plugins
from ampbench.errors import UsageError
from ampbench.plan.cell import Plan
from ampbench.plan.planner import make_plan
from ampbench.plan.request import Request
from ampbench.runner.execution import Procedure
from ampbench.runner.participant import Participant, with_workers
from ampbench.studies import images
from ampbench.text import without_home

SEEDS, EPOCHS, BATCH_SIZE, TARGET, LEARNING_RATE = 3, 12, 32, 0.95, 0.02
NEEDED_SHAPE = {"image_size", "classes"}


def plan_convergence(request: Request) -> Plan:
    plan = make_plan(request.with_defaults(batch_size=BATCH_SIZE).changed(data=None))
    if any(not cell.shape.keys() >= NEEDED_SHAPE for cell in plan.cells):
        usable = [
            name for name, each in plugins.workloads.items() if each.standard.shape.keys() >= NEEDED_SHAPE
        ]
        raise UsageError(f"converge trains image classifiers. Choose from: {', '.join(usable)}.")
    source = without_home(str(Path(request.data).expanduser().absolute())) if request.data else images.DIGITS
    dataset = images.find_images(source)
    for cell in plan.cells:
        images.check_size(dataset, int(cell.shape["image_size"]), cell.batch_size)
    return replace(
        plan,
        cells=tuple(replace(cell, shape=cell.shape | {"classes": dataset.classes}) for cell in plan.cells),
        rounds=request.seeds or SEEDS,
        study="converge",
        audit=False,
        study_options={
            "data": source,
            "train_images": len(dataset.train),
            "held_out_images": len(dataset.test),
            "epochs": request.epochs or EPOCHS,
            "target": request.target or TARGET,
            "learning_rate": request.learning_rate or LEARNING_RATE,
        },
    )


@contextmanager
def training(plan: Plan) -> Iterator[Procedure]:
    """Decodes the images once for all workers. The plan comes back with their digest."""
    options = plan.study_options
    dataset = images.find_images(options["data"])
    with tempfile.TemporaryDirectory(prefix="ampbench-images-") as directory:
        digests = []
        for size in sorted({int(cell.shape["image_size"]) for cell in plan.cells}):
            Path(directory, str(size)).mkdir()
            digests.append(images.write_arrays(dataset, size, Path(directory, str(size))))
        if options.get("digests", digests) != digests:
            raise UsageError(
                f"The images in {options['data']} have changed since the run began. Start a new run."
            )

        def conduct(participants: list[Participant]) -> None:
            for participant in participants:
                _train(participant, Path(directory, str(participant.cell.shape["image_size"])))

        yield Procedure(replace(plan, study_options=options | {"digests": digests}), with_workers(conduct))


def _train(participant: Participant, data: Path) -> None:
    cell, options = participant.cell, participant.plan.study_options
    participant.configure(seed=participant.round, learning_rate=options["learning_rate"])
    participant.record |= participant.ask(
        "start_learning",
        "building the model",
        data=str(data),
        batch_size=cell.batch_size,
        channels_last=plugins.frameworks[cell.framework].channels_last,
    )
    for epoch in range(1, options["epochs"] + 1):
        if result := participant.ask("learn_epoch", f"in epoch {epoch}"):
            participant.write("epoch", {"epoch": epoch, **result})
    participant.leave("worker")

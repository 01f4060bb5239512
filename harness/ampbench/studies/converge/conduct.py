"""Plans the trainings, decodes their images, and takes each worker through its epochs."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path

from ampbench import plugins
from ampbench.errors import UsageError
from ampbench.plan.cell import Plan
from ampbench.plan.placement import check_one_device
from ampbench.plan.planner import make_plan
from ampbench.runner.cells.workers import WorkerRunner
from ampbench.runner.procedure import Procedure
from ampbench.runner.processes.commands import command
from ampbench.studies.converge import EPOCHS, IMAGES, LEARNING_RATE, SEEDS, TARGET, images
from ampbench.studies.converge.training import DIGITS, Training
from ampbench.text import without_home
from ampbench.worker.convergence import Learner, start_learning

NEEDED_SHAPE = {"image_size", "classes"}


class ConvergeProcedure(Procedure):
    def plan(self) -> Plan:
        request = self.request
        check_one_device("`converge`", request)
        plan = make_plan(request.changed(data=None))
        if any(not cell.shape.keys() >= NEEDED_SHAPE for cell in plan.cells):
            usable = [
                name for name, each in plugins.workloads.items() if each.standard.shape.keys() >= NEEDED_SHAPE
            ]
            raise UsageError(f"converge trains image classifiers. Choose from: {', '.join(usable)}.")
        source = (
            without_home(str(Path(folder).expanduser().absolute())) if (folder := request[IMAGES]) else DIGITS
        )
        dataset = images.find_images(source)
        for cell in plan.cells:
            images.check_size(dataset, int(cell.shape["image_size"]), cell.batch_size)
        schedule = request.value(EPOCHS), request.value(TARGET), request.value(LEARNING_RATE)
        training = Training(source, len(dataset.train), len(dataset.test), *schedule)
        cells = tuple(replace(cell, shape=cell.shape | {"classes": dataset.classes}) for cell in plan.cells)
        return replace(
            plan, cells=cells, rounds=request.value(SEEDS), audit=False, study_options=asdict(training)
        )

    @contextmanager
    def prepared(self, plan: Plan) -> Iterator[Plan]:
        """Decodes the images once for all workers. The plan comes back with their digest."""
        training, digests = Training.of(plan), []
        dataset = images.find_images(training.data)
        with tempfile.TemporaryDirectory(prefix="ampbench-images-") as self._decoded:
            for size in sorted({int(cell.shape["image_size"]) for cell in plan.cells}):
                Path(self._decoded, str(size)).mkdir()
                digests.append(images.write_arrays(dataset, size, Path(self._decoded, str(size))))
            if training.digests not in (None, digests):
                raise UsageError(
                    f"The images in {training.data} have changed since the run began. Start a new run."
                )
            yield replace(plan, study_options=asdict(replace(training, digests=digests)))

    def use_workers(self, runners: list[WorkerRunner]) -> None:
        for runner in runners:
            training, data = (
                Training.of(runner.plan),
                Path(self._decoded, str(runner.cell.shape["image_size"])),
            )
            channels_last = plugins.frameworks[runner.cell.framework].channels_last
            runner.configure(seed=runner.round.writer.number, learning_rate=training.learning_rate)
            starting = command(start_learning, data=str(data), channels_last=channels_last)
            runner.note(runner.ask(starting, "building the model"))
            for number in range(1, training.epochs + 1):
                if epoch := runner.ask(command(Learner.epoch, number=number), f"in epoch {number}"):
                    runner.write("epoch", epoch)
            runner.leave("worker")

"""Plans the trainings, decodes their images, and takes each worker through its epochs."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path

from ampbench import plugins
from ampbench.errors import UsageError
from ampbench.messages.timing import Epoch
from ampbench.options.declared.work import TARGETS
from ampbench.options.scripts import MODULE
from ampbench.plan.cell import CLASSIFIER_SIZES, Plan
from ampbench.plan.placement import check_one_device
from ampbench.plan.planner import make_plan
from ampbench.runner.cells.workers import WorkerRunner
from ampbench.runner.procedure import Procedure
from ampbench.runner.processes.process import command
from ampbench.studies.converge import EPOCHS, IMAGES, LEARNING_RATE, SEEDS, STEPS, TARGET, images
from ampbench.studies.converge.training import DIGITS, OWN_DATA, Training
from ampbench.text import without_home
from ampbench.worker.convergence import Learner, start_on_images, start_on_own_data
from ampbench.worker.scripts.training import PARTS, ScriptTraining, start_training

PROGRESS_SECONDS = 2.0


class ConvergeProcedure(Procedure):
    def plan(self) -> Plan:
        request = self.request
        if TARGETS.name not in request.given and not request[MODULE]:
            raise UsageError("Name the model or the script to train, as in ampbench converge train.py.")
        check_one_device("converge", request)
        plan = make_plan(request.changed(data=None))
        own = [cell.builder in plan.file_digests for cell in plan.cells]
        epochs, rate = request.value(EPOCHS), request.value(LEARNING_RATE)
        if any(cell.target.owns_loop for cell in plan.cells):
            if given := [
                option for option in (IMAGES, EPOCHS, TARGET, LEARNING_RATE) if option.name in request.given
            ]:
                refusal = f"A script decides that itself, so it cannot take {given[0].flag}."
                raise UsageError(f"{refusal} Its own arguments go after --.")
            if not all(cell.target.owns_loop for cell in plan.cells):
                raise UsageError(
                    "Scripts are judged by their training loss, so give them a run of their own."
                )
            training = Training(OWN_DATA, 0, 0, PARTS, None, rate, most_steps=request[STEPS])
        elif request[STEPS]:
            raise UsageError("--steps is for a script. Use --epochs.")
        elif all(own):
            if request[IMAGES]:
                raise UsageError("Your own model trains on its Task's data, so it cannot take --data.")
            training = Training(OWN_DATA, 0, 0, epochs, request.given.get(TARGET.name), rate)
        elif any(own) or not all(cell.classifies_images for cell in plan.cells):
            sizes = {name: workload.standard.shape.keys() for name, workload in plugins.workloads.items()}
            usable = ", ".join(name for name in sizes if sizes[name] >= CLASSIFIER_SIZES)
            raise UsageError(
                f"Of the built-in workloads, converge trains only image classifiers. Choose from: {usable}. "
                "Or give your own model, as file.py:function."
            )
        else:
            folder = request[IMAGES]
            source = without_home(str(Path(folder).expanduser().absolute())) if folder else DIGITS
            dataset = images.find_images(source)
            for cell in plan.cells:
                images.check_size(dataset, int(cell.shape["image_size"]), cell.batch_size)
            cells = (replace(cell, shape=cell.shape | {"classes": dataset.classes}) for cell in plan.cells)
            plan = replace(plan, cells=tuple(cells))
            training = Training(
                source, len(dataset.train), len(dataset.test), epochs, request.value(TARGET), rate
            )
        return replace(plan, rounds=request.value(SEEDS), audit=False, study_options=asdict(training))

    def will_time(self, plan: Plan) -> bool:
        return False

    @contextmanager
    def prepared(self, plan: Plan) -> Iterator[Plan]:
        """Decodes the images once for all workers. The plan comes back with their digest."""
        training = Training.of(plan)
        if training.data == OWN_DATA:
            yield plan
            return
        dataset = images.find_images(training.data)
        with tempfile.TemporaryDirectory(prefix="ampbench-images-") as self._decoded:
            sizes = sorted({int(cell.shape["image_size"]) for cell in plan.cells})
            digests = [images.write_arrays(dataset, size, Path(self._decoded, str(size))) for size in sizes]
            if training.digests not in (None, digests):
                raise UsageError(
                    f"The images in {training.data} have changed since the run began. Start a new run."
                )
            yield replace(plan, study_options=asdict(replace(training, digests=digests)))

    def use_workers(self, runners: list[WorkerRunner]) -> None:
        for runner in runners:
            training, cell = Training.of(runner.plan), runner.cell
            runner.configure(seed=runner.round.writer.number, learning_rate=training.learning_rate)
            train = _train_script if cell.target.owns_loop else self._train_model
            train(runner, training)
            runner.leave("worker")

    def _train_model(self, runner: WorkerRunner, training: Training) -> None:
        starting, cell = command(start_on_own_data), runner.cell
        if training.data != OWN_DATA:
            folder = str(Path(self._decoded, str(cell.shape["image_size"])))
            channels_last = plugins.frameworks[cell.framework].channels_last
            starting = command(start_on_images, folder=folder, channels_last=channels_last)
        runner.note(runner.ask(starting, "building the model"))
        for number in range(1, training.epochs + 1):
            if epoch := runner.ask(command(Learner.epoch, number=number), f"in epoch {number}"):
                _write(runner, epoch)


def _train_script(runner: WorkerRunner, training: Training) -> None:
    runner.note(runner.ask(command(start_training, most_steps=training.most_steps), "starting the script"))
    going_on, steps = command(ScriptTraining.train, seconds=PROGRESS_SECONDS), 1
    while reached := runner.ask(going_on, f"past step {steps:,}"):
        steps = reached
    for part in runner.ask(command(ScriptTraining.parts), "finishing") or ():
        _write(runner, part)


def _write(runner: WorkerRunner, epoch: Epoch) -> None:
    untimed = {"seconds": None, "first_step_seconds": None} if runner.plan.emulates(runner.cell) else {}
    runner.write("epoch", epoch, untimed)

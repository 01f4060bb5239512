"""The part of an adapter that is the same for any library without Tasks, such as an inference engine."""

from ampbench.errors import Unsupported
from ampbench.protocols.auditable import AuditableTask
from ampbench.protocols.framework import Facts, Setting
from ampbench.protocols.images import ImageSource, Pipeline
from ampbench.protocols.operator_tools import OperatorTools
from ampbench.protocols.task import Stepper, Task
from ampbench.worker.out_of_memory import library_ran_out


class PlainAdapter:
    title: str

    def __init__(self, setting: Setting) -> None:
        self.setting = setting

    def enforce_precision(self) -> None:
        """It has no flags."""

    def settings(self) -> Facts:
        return {}

    def stepper(self, task: Task) -> Stepper:
        raise Unsupported(f"{self.title} cannot run a Task.")

    def auditable(self, task: Task, mode: str) -> AuditableTask:
        raise Unsupported(f"{self.title} cannot run a Task.")

    def operator_tools(self) -> OperatorTools:
        raise Unsupported(f"ampbench cannot time single operators in {self.title}.")

    def pipeline(self, source: ImageSource) -> Pipeline:
        raise Unsupported(f"{self.title} has no data loader.")

    def reset_memory_peaks(self) -> None:
        """It has no meter of its own."""

    def memory_peaks(self) -> dict[str, int]:
        return {}

    @staticmethod
    def is_out_of_memory(error: BaseException) -> bool:
        return library_ran_out(error) or any(
            text in str(error) for text in ("out of memory", "Failed to allocate", "bad_alloc")
        )

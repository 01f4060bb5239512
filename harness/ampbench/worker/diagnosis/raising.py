"""Notes where in the model an audit's exception came from."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from ampbench.errors import TaskError, Unsupported
from ampbench.messages.faults import FORWARD, Place, Raised
from ampbench.protocols.auditable import Array, AuditableTask
from ampbench.worker.diagnosis.frames import line_of_error
from ampbench.worker.diagnosis.protocols import Eager
from ampbench.worker.failure import RAISED


@contextmanager
def locating_errors(auditable: AuditableTask, weights: dict[str, Array]) -> Iterator[None]:
    try:
        yield
    except (TaskError, Unsupported, MemoryError):
        raise
    except Exception as error:
        found = None
        if isinstance(auditable, Eager):
            try:
                auditable.load(weights)
                found = auditable.locate_error()
            except Exception:  # the first error is the one to report
                traceback.print_exc()
        vars(error)[RAISED] = found or Raised(FORWARD, Place(None, None, *line_of_error(error)))
        raise

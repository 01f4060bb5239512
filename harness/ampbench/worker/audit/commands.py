"""The commands of an audit."""

from dataclasses import dataclass, replace
from pathlib import Path

from ampbench.messages.audits import Census, Kernels, Misaligned, Numerics
from ampbench.protocols.auditable import AuditableTask, untimed
from ampbench.worker.audit import engagement, numerics
from ampbench.worker.session import Session


@dataclass(frozen=True)
class Audit:
    auditable: AuditableTask
    misaligned: list[Misaligned]
    training: bool

    def write_reference(self, bits: dict[str, int], path: str) -> Numerics:
        """In the baseline's worker. `bits` holds the significand's width for each other cell's format."""
        return numerics.audit_baseline(self.auditable, bits, Path(path), self.training)

    def compare(self, number_format: str, path: str | None) -> Numerics:
        with untimed(self.auditable):
            return numerics.audit_cell(
                self.auditable, number_format, Path(path) if path else None, self.training
            )

    def kernels(self) -> Kernels:
        return Kernels(tensor_core_share=engagement.tensor_core_share(self.auditable.kernel_seconds()))


def start_audit(session: Session, train_first: bool) -> Census:
    auditable, _, weights, untrained = session.builder.open(train_first)
    batch = auditable.next_batch()
    with untimed(auditable):
        census = engagement.census(auditable, batch)
    session.hold(Audit(auditable, census.misaligned, session.setting.mode == "train"))
    auditable.load(weights)
    if session.setting.format in ("fp32", "tf32"):
        matmul_error, convolution_error = engagement.probe_float32(auditable)
        census = replace(census, matmul_error=matmul_error, convolution_error=convolution_error)
    return replace(
        census,
        parameters=sum(weights[name].size for name in auditable.trainable()),
        batch_size=batch.samples,
        input_shape=batch.sample_shape,
        options=dict(session.setting.options),
        untrained=untrained,
    )

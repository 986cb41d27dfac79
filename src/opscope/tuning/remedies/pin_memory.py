"""A GPU copies from pinned memory directly."""

from collections.abc import Iterator

from opscope.tuning.evidence import Evidence
from opscope.tuning.remedies import loaders
from opscope.tuning.remedy import Proposal, remedy


@remedy("pin-memory", "identical")
def propose(evidence: Evidence) -> Iterator[Proposal]:
    pageable = [loader for loader in loaders.used(evidence) if not loader.pinned]
    if evidence.on_gpu and pageable:
        changes = list(loaders.with_options(evidence, pageable, pin_memory="True"))
        yield Proposal(edits=changes, saving=0.2 if evidence.found("copy-heavy") else 0.05)

"""Workers are started again for every epoch, unless they are kept."""

from collections.abc import Iterator

from opscope.tuning.evidence import Evidence
from opscope.tuning.remedies import loaders
from opscope.tuning.remedy import Proposal, remedy


@remedy("persistent-workers", "identical")
def propose(evidence: Evidence) -> Iterator[Proposal]:
    restarted = [
        loader
        for loader in loaders.used(evidence)
        if loader.workers and not loader.persistent and loader.passes > 1
    ]
    if restarted and not loaders.changes_by_epoch(evidence):
        changes = list(loaders.with_options(evidence, restarted, persistent_workers="True"))
        yield Proposal(edits=changes, saving=max(0.05, loaders.waiting(evidence, restarted) / 2))

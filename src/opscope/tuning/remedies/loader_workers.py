"""Workers prepare the next batches during a step. For data in memory they only add copying."""

from collections.abc import Iterator

from opscope.tuning.evidence import Evidence
from opscope.tuning.remedies import loaders
from opscope.tuning.remedy import Proposal, remedy

_MOST_WORKERS = 8


@remedy("loader-workers", "identical")
def propose(evidence: Evidence) -> Iterator[Proposal]:
    wanted = min(_MOST_WORKERS, evidence.survey.cores)
    # Each worker would give all of an iterable dataset.
    indexed = [loader for loader in loaders.used(evidence) if not loader.iterable]
    short = [loader for loader in indexed if loader.workers < wanted and not loader.of_tensors]
    has_room = evidence.on_gpu or wanted > 1
    if has_room and (share := loaders.waiting(evidence, short)):
        options = {"num_workers": str(wanted)}
        if any(loader.passes > 1 for loader in short) and not loaders.changes_by_epoch(evidence):
            options["persistent_workers"] = "True"
        changes = list(loaders.with_options(evidence, short, **options))
        yield Proposal(edits=changes, saving=share * (0.9 if evidence.on_gpu else 0.4))
    many = [loader for loader in indexed if loader.workers and not loader.persistent]
    if share := loaders.waiting(evidence, many):
        changes = list(loaders.with_options(evidence, many, num_workers="0"))
        yield Proposal(edits=changes, saving=0.3 * share)

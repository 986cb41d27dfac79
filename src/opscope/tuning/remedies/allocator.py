"""glibc gives large blocks back to the system, and every step then faults their pages in again."""

import os
from collections.abc import Iterator

from opscope.tuning.evidence import Evidence
from opscope.tuning.remedy import Proposal, remedy

_HOST = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "4294967296"}
_GPU = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}


@remedy("allocator", "identical")
def propose(evidence: Evidence) -> Iterator[Proposal]:
    churns = evidence.found("allocator-churn")
    settings = _GPU if evidence.on_gpu else _HOST
    if os.environ.keys().isdisjoint(settings) and (
        churns or evidence.insisted or not evidence.on_gpu
    ):
        caution = "The process keeps its peak memory until it ends."
        yield Proposal(environment=settings, saving=0.3 if churns else 0.05, caution=caution)

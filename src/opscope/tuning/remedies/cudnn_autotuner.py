"""cuDNN times its convolution kernels for each new shape, and keeps the fastest."""

from collections.abc import Iterator

from opscope.tuning.evidence import Evidence
from opscope.tuning.remedy import Proposal, at_start, in_owner, remedy, switched


@remedy("cudnn-autotuner", "rounding")
def propose(evidence: Evidence) -> Iterator[Proposal]:
    convolves = any("_ConvNd" in model.layers for model in evidence.models)
    if not (evidence.on_gpu and convolves) or evidence.survey.autotuning:
        return
    changes = switched(evidence, ["benchmark"], False)
    if evidence.survey.owner == "lightning":
        changes = changes or in_owner(evidence, benchmark="True")
    yield Proposal(
        edits=changes or at_start(evidence, "torch.backends.cudnn.benchmark = True"),
        saving=0.15 * (evidence.share_of_ops("convolution") or 0.5),
        caution="Runs may no longer repeat bit for bit.",
    )

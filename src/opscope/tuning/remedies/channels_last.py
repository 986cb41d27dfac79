"""The layout that convolution kernels work in. A convolution's output follows its weights'."""

from collections.abc import Iterator

from opscope.tuning.editing import edits
from opscope.tuning.editing.syntax import last_name, receiver
from opscope.tuning.evidence import Evidence
from opscope.tuning.remedy import Proposal, remedy


@remedy("channels-last", "rounding")
def propose(evidence: Evidence) -> Iterator[Proposal]:
    models = [m for m in evidence.models if not m.layers.isdisjoint({"Conv2d", "ConvTranspose2d"})]
    if not models or any(b"channels_last" in each.text for each in evidence.sources.values()):
        return
    changes = [
        edits.suffix(*found, ".to(memory_format=torch.channels_last)")
        for found in filter(None, (evidence.at(model.made) for model in models))
    ]
    saving = 0.3 * (evidence.share_of_ops("convolution", "pooling", "normalisation") or 0.5)
    yield Proposal(edits=changes, saving=saving)

    # `view` can't flatten that layout.
    reshapes = [
        edits.replace(source, call.func.attr, "reshape")  # type: ignore[attr-defined]
        for source, call in evidence.calls("view")
        if receiver(call) and last_name(getattr(source.scope(call), "name", None)) == "forward"
    ]
    if changes and reshapes:
        yield Proposal(edits=changes + reshapes, saving=saving)

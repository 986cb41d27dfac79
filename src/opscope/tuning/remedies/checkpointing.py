"""Checkpointing runs each forward pass twice, to save memory that may not be short."""

from collections.abc import Iterator

import libcst as cst

from opscope.tuning.editing import edits
from opscope.tuning.editing.syntax import last_name, positional, with_arguments, without_keywords
from opscope.tuning.evidence import Evidence
from opscope.tuning.remedy import Proposal, remedy, switched, without_calls

_OPTIONS = ("use_reentrant", "preserve_rng_state", "context_fn", "determinism_check", "debug")


@remedy("no-checkpointing", "identical")
def propose(evidence: Evidence) -> Iterator[Proposal]:
    changes = without_calls(evidence, "gradient_checkpointing_enable", "set_grad_checkpointing")
    changes += switched(evidence, ["gradient_checkpointing", "use_gradient_checkpointing"], True)
    for source, call in evidence.calls("checkpoint", "checkpoint_sequential"):
        given = positional(call)
        if b"torch.utils" in source.text and given and not isinstance(given[0], cst.Lambda):
            changes.append(edits.change(source, call, _called_directly))
    if changes and evidence.run.trains:
        caution = "Activations now take more memory, so a longer batch may not fit."
        yield Proposal(edits=changes, saving=0.25, caution=caution)


def _called_directly(call: cst.Call) -> cst.Call:
    call = without_keywords(call, *_OPTIONS)
    ours = 2 if last_name(call) == "checkpoint_sequential" else 1
    return with_arguments(call, call.args[ours:]).with_changes(func=call.args[0].value)

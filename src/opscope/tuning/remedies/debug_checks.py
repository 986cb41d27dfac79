"""Anomaly detection and blocking launches, left on after the bug was found."""

from collections.abc import Iterator

import libcst as cst

from opscope.tuning.editing import edits
from opscope.tuning.editing.syntax import code, is_code, last_name
from opscope.tuning.evidence import Evidence
from opscope.tuning.remedy import Proposal, remedy, switched

_SWITCHES = ("set_detect_anomaly", "detect_anomaly")


@remedy("no-debug-checks", "identical")
def propose(evidence: Evidence) -> Iterator[Proposal]:
    changes = switched(evidence, ["detect_anomaly"], True)
    for source, call in evidence.calls(*_SWITCHES):
        if call.args and not is_code(call.args[0].value, "True"):
            continue
        if line := source.alone(call):
            changes.append(edits.remove(source, line))
        elif isinstance(source.parent(call), cst.WithItem):
            changes.append(edits.replace(source, call, "torch.autograd.set_detect_anomaly(False)"))
    for source in evidence.sources.values() if evidence.on_gpu else []:
        for each in source.all(cst.Assign):
            target = each.targets[0].target
            in_environment = (
                isinstance(target, cst.Subscript) and last_name(target.value) == "environ"
            )
            if (
                in_environment
                and "CUDA_LAUNCH_BLOCKING" in code(target)
                and (line := source.alone(each))
            ):
                changes.append(edits.remove(source, line))
    if changes:
        yield Proposal(
            edits=changes, saving=0.4, caution="Errors are no longer traced to their op."
        )

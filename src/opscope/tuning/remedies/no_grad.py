"""Autograd keeps activations for a backward pass that never comes."""

from collections.abc import Iterator

from opscope.tuning.editing import edits
from opscope.tuning.evidence import Evidence
from opscope.tuning.remedy import Proposal, remedy


@remedy("no-grad", "identical")
def propose(evidence: Evidence) -> Iterator[Proposal]:
    if evidence.may_train and not evidence.run.trains:
        return
    calls = evidence.survey.calls
    needed = {(call.at.file, call.at.line) for call in calls if call.at and call.differentiated}
    wasteful = [
        (call, found[0], line)
        for call in calls
        if call.tracked and call.at and (call.at.file, call.at.line) not in needed
        # The backward pass of a single call may only be yet to come.
        if call.count > 1 or evidence.run.finished
        if (found := evidence.at(call.at)) and (line := found[0].statement(found[1]))
    ]
    share = evidence.share_of_run(sum(call.ns for call, _, _ in wasteful))
    if not wasteful or (share < 0.03 and not evidence.insisted):
        return
    # Some later uses of an inference tensor are errors, so the trial must have seen them all.
    seen_whole = evidence.run.finished and not evidence.may_train
    for mode in ("inference_mode", "no_grad")[not seen_whole :]:
        changes = [edits.inside(source, line, f"torch.{mode}()") for _, source, line in wasteful]
        yield Proposal(edits=changes, saving=0.25 * share)

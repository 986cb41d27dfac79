"""Reading messages side by side must agree with reading them one at a time."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from opscope.readers.traces.wire import Damaged, fields
from opscope.readers.traces.wire_batch import MAX_FIELDS, Batch

FIELDS = (1, 2, 3, 300)


def varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def encoded(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    if len(value) in (4, 8):
        return varint(number << 3 | {4: 5, 8: 1}[len(value)]) + value
    return varint(number << 3 | 2) + varint(len(value)) + value


values = st.integers(0, 2**64 - 1) | st.integers(0, 300) | st.binary(max_size=140)
whole = st.lists(st.builds(encoded, st.sampled_from(FIELDS), values), max_size=6).map(b"".join)
cut = st.builds(lambda message, size: message[:size], whole, st.integers(0, 30))


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(whole | cut | st.binary(max_size=12), max_size=8))
def test_agrees_with_one_at_a_time(messages):
    batch = Batch.of(messages)
    assert batch.whole(np.arange(len(batch))) == messages
    for at, message in enumerate(messages):
        try:
            found = list(fields(message))
        except Damaged:
            assert batch.damaged[at]
            continue
        assert not batch.damaged[at]
        for field in FIELDS:
            numbers = [7, *(v for n, v in found if n == field and isinstance(v, int))]
            blobs = [v for n, v in found if n == field and isinstance(v, bytes)]
            assert int(batch.numbers(field, 7)[at]) % 2**64 == numbers[-1] % 2**64
            owner, children = batch.children(field)
            assert children.whole(np.flatnonzero(owner == at)) == blobs
            assert batch.blobs(field, np.array([at])) == [b"".join(blobs[-1:])]


def test_a_message_of_too_many_fields_is_damaged():
    batch = Batch.of([encoded(1, 5) * MAX_FIELDS, encoded(1, 5) * (MAX_FIELDS + 1)])
    assert batch.damaged.tolist() == [False, True]

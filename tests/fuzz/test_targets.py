"""Each fuzz target on its samples, with a few words swapped. `make fuzz` searches further."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.fuzz.targets import NASTY, TARGETS


@st.composite
def mutants(draw, samples):
    words = re.findall(r'"[^"\n]*"|[\w-]+|\s+|.', draw(st.sampled_from(samples)))
    # Values, since a change to the syntax is mostly refused at once.
    values = [at for at, word in enumerate(words) if re.match(r'["\w]', word)]
    places = st.sampled_from(values) | st.integers(0, len(words) - 1)
    for at in draw(st.lists(places, min_size=1, max_size=3)):
        words[at] = draw(st.sampled_from(NASTY) | st.sampled_from(words) | st.text(max_size=5))
    return "".join(words)


@pytest.mark.parametrize("name", TARGETS)
def test_a_parser_refuses_or_reads(name):
    function, samples = TARGETS[name]

    @settings(max_examples=150)
    @given(st.sampled_from(samples) | mutants(samples) | mutants(samples))
    def check(text):
        function(text)

    check()

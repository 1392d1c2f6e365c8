"""What is left out for speed must change no result."""

import pydantic

from waypost import Done, agent, loop
from waypost.runs import codec, context


def test_an_extra_that_hides_a_field_is_left_out_of_a_fingerprint_if_it_equals_the_default():
    class Order(pydantic.BaseModel, extra="allow"):
        count: int = pydantic.Field(1, alias="Count")

    assert codec.to_tree(Order(Count=2, count=1), canonical=True) == {"$object": ["Order", {}]}


def test_a_pass_does_not_keep_the_result_of_each_loop(sandbox):
    by_pass = []

    @agent
    def work():
        loop(lambda state: Done("long"), 0)
        by_pass.append([saved.output for saved in context.scope("test").session.saved.values()])

    assert (sandbox.run(work).status, by_pass[0]) == ("succeeded", [None])

"""Joint training: the upper reference."""

from typing import ClassVar

from clbench import Context, Examples, Strategy, Traits


class Joint(Strategy):
    """At each task, goes on training on all the data so far."""

    full_name = "Joint training"
    family = "replay"
    version = 1
    traits = Traits(rereads_tasks=True, shardable=True)
    incompatible: ClassVar = {"replay": "it already trains on every earlier example"}

    def examples(self, data: Examples, ctx: Context) -> Examples:
        return sum(ctx.earlier_tasks(), data)

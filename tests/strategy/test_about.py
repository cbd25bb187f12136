"""A strategy's full name, family and idea."""

from clbench.config.kinds import KINDS
from clbench.results.about import About, built_in_strategies, declared_by
from clbench.results.declared import declared_strategies
from clbench.runs.plan.registry import available, find
from clbench.strategies.replay import Replay


def test_what_is_read_from_the_source_is_what_each_class_declares():
    classes = [find(name) for name in available()]
    assert built_in_strategies() == {found.name: found.about for found in classes if found.is_built_in}
    assert built_in_strategies()["ewc"].full_name == "Elastic weight consolidation"
    for found in classes:
        assert found.about.full_name != found.name and found.about.family and found.about.idea.endswith(".")
        declared, fields = declared_strategies()[found.name], found.cls.Settings.model_fields
        assert declared.settings() == {key: (own.default, own.description) for key, own in fields.items()}
        assert declared.trait("kinds", tuple(KINDS)) == found.cls.traits.kinds


def test_a_subclass_inherits_none_of_it():
    class Silent(Replay):
        pass

    class Mine(Replay):
        """Keeps the
        hardest rows.

        The rest is detail.
        """

        full_name = "Hard replay"
        family = " Coresets"

    assert declared_by(Silent, "silent") == About(full_name="silent", family="", idea="")
    assert declared_by(Mine, "mine") == About(
        full_name="Hard replay", family="coresets", idea="Keeps the hardest rows."
    )

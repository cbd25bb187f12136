import pytest

from clbench import UserError


@pytest.mark.parametrize(
    ("strategy", "change", "named"),
    [
        ("cpt", {"settings": {"train_size": str(10**30)}}, "train_size.*too large"),
        ("cpt", {"settings": {"lr": "1e300"}}, "lr.*too large"),
        ("cpt", {"settings": {"epochs": 10**12}}, "epochs.*1000000"),
        ("cpt", {"seed": -(10**300)}, "--seed.*too large"),
        ("replay", {"settings": {"replay.capacity": 2**63}}, "replay.capacity.*too large"),
        ("lora", {"settings": {"lora.rank": 10**15}}, "out of memory"),
        ("lora", {"settings": {"lora.rank": 10**18}}, "out of memory"),
    ],
)
def test_a_number_too_large_to_compute_with_is_refused(run_language, strategy, change, named):
    with pytest.raises(UserError, match=named):
        run_language(strategy, **change)

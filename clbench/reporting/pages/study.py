"""The page of a result that is on no board."""

from clbench.reporting.entry import Study, load_sound_result
from clbench.reporting.pages.advice import advice
from clbench.reporting.pages.blocks import Page
from clbench.reporting.pages.measurement import measurement
from clbench.results.advice import ADVICE_FILE, load_advice
from clbench.results.measured import MeasuredResult


def study(found: Study, show_text: bool = False) -> Page:
    if found.path.name == ADVICE_FILE:
        return advice(load_advice(found.path))
    result = load_sound_result(found.path)
    assert isinstance(result, MeasuredResult)
    return measurement(result, show_text)

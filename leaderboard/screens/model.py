"""Your model: what `measure` and `advise` found."""

from clbench.config.errors import UserError
from clbench.reporting.pages import blocks
from clbench.reporting.pages.study import study
from clbench.reporting.rows import numbered

from .. import address, widgets
from ..index import Contents
from ..render import link_button, render

_COMMANDS = {
    "To see what a model that you trained has forgotten:": "clbench measure BASE CHECKPOINT",
    "To find the training that learns most within a limit on forgetting:": (
        "clbench advise --stream my-texts/ --budget 3%"
    ),
}


def show(contents: Contents) -> None:
    if not contents.studies:
        folders = ", ".join(map(str, contents.folders))
        render([blocks.text(f"There are no measurements and no advice in {folders} yet.")])
        render(blocks.command(words, purpose) for purpose, words in _COMMANDS.items())
        return
    studies = {address.study_key(each): each for each in contents.studies}
    titles = dict(zip(studies, numbered(each.title for each in studies.values()), strict=True))
    chosen = studies[widgets.select("Result", "result", titles)]
    try:
        render(study(chosen, show_text=True))
    except UserError as error:
        render([blocks.caution(f"This result is not drawn. {error}")])
    render([blocks.small(f"From {chosen.path}.")])
    link_button()

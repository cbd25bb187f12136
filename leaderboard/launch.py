"""Starts the app's server in this process."""

import socket
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from threading import Thread

from clbench.config.errors import UserError

from .index import ResultIndex, index_for

_OPTIONS = {
    "server.showEmailPrompt": False,
    "server.fileWatcherType": "none",
    "runner.magicEnabled": False,
    "client.toolbarMode": "viewer",
    "client.showErrorLinks": "false",
    # Streamlit's own export of a chart's data would hand a name such as =1+1 to a spreadsheet as a formula.
    "client.disableDataExport": True,
    # The style sheet gives these colours to the cells that stay put while a table scrolls beneath them.
    "theme.light.backgroundColor": "#ffffff",
    "theme.dark.backgroundColor": "#161616",
    "theme.light.primaryColor": "#1f63c4",
    "theme.dark.primaryColor": "#5b9bf0",
}


def serve(
    folders: Sequence[Path], shipped: bool, host: str, port: int | None, browser: bool, usage_stats: bool
) -> None:
    """Serves the results in `folders` until interrupted. The other arguments are the command's flags."""
    _check_address(host, port)
    arguments = ["shipped" if shipped else "own", *map(str, folders)]
    Thread(target=_warm_up, args=[index_for(*arguments)], daemon=True).start()

    from streamlit.web.cli import main

    options = _OPTIONS | {"server.address": host, "browser.gatherUsageStats": usage_stats}
    options |= {"server.port": port} if port else {}
    options |= {} if browser else {"server.headless": True}
    flags = [f"--{name}={value}" for name, value in options.items()]
    script = Path(__file__).with_name("script.py")
    main(["run", str(script), *flags, "--", *arguments], prog_name="streamlit")


def _warm_up(index: ResultIndex) -> None:
    """Reads the results and imports the charts while the browser starts, so that pages come sooner."""
    index.contents()
    import_module("clbench.reporting.charts")


def _check_address(host: str, port: int | None) -> None:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, port or 0), family=family).close()
    except OSError as error:
        where = f"{host}:{port}" if port else host
        raise UserError(
            f"Cannot listen on {where}: {error.strerror}. Try another --port or --host."
        ) from error

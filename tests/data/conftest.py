import socket

import datasets
import huggingface_hub
import pytest


@pytest.fixture
def reach(monkeypatch, tmp_path):
    """reach(address) points this process's libraries at a stand-in."""

    def only_local(host, *arguments, look_up=socket.getaddrinfo, **named):
        assert host == "127.0.0.1", f"A library went past the stand-in, to {host}."
        return look_up(host, *arguments, **named)

    def point_at(address):
        monkeypatch.setattr(socket, "getaddrinfo", only_local)
        monkeypatch.chdir(tmp_path)
        for name in ("HF_DATASETS_CACHE", "DOWNLOADED_DATASETS_PATH", "EXTRACTED_DATASETS_PATH"):
            monkeypatch.setattr(datasets.config, name, tmp_path / "hf" / name)
        for module in (huggingface_hub.constants, datasets.config):
            monkeypatch.setattr(module, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(datasets.config, "HF_ENDPOINT", address)
        monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
        monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", address)
        constants = {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hf"),
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }
        for name, value in constants.items():
            monkeypatch.setattr(huggingface_hub.constants, name, value)

    return point_at

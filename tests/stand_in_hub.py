"""As much of the Hugging Face hub's HTTP interface as `datasets` needs, over files held in memory."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import yaml


def commit_of(repository, revision):
    return hashlib.sha1(f"{repository}@{revision}".encode()).hexdigest()


@contextmanager
def serving(repositories, sent=None, gated=None):
    """`repositories` maps (id, revision) to {path: bytes}. Yields the address.

    `sent`, a Counter, gets the bytes that were sent of each path.
    `gated` maps ids to the status and the reason with which access is denied. Their cards stay public.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            address = re.sub(r"^(/api)?(/datasets|/models)?", "", url.path)
            owner, name, *rest = address.strip("/").split("/") + [""] * 2
            verb, revision, path = rest[0], unquote(rest[1]) or "main", unquote("/".join(rest[2:])).strip("/")
            denial = (gated or {}).get(f"{owner}/{name}")
            if denial and verb in ("resolve", "auth-check") and path != "README.md":
                return self.reply(
                    b"{}", denial[0], {"X-Error-Code": "GatedRepo", "X-Error-Message": denial[1]}
                )
            for (repository, branch), files in repositories.items():
                commit = commit_of(repository, branch)
                if repository == f"{owner}/{name}" and revision in (branch, commit):
                    return self.answer(
                        verb, path, repository, commit, files, "recursive=true" in url.query.lower()
                    )
            return self.reply(b"{}", 404, {"X-Error-Code": "RepoNotFound"})

        do_HEAD = do_POST = do_GET

        def answer(self, verb, path, repository, commit, files, recursive):
            entries = [
                {"type": "file", "path": file, "size": len(files[file]), "oid": commit} for file in files
            ]
            folders = {file.rpartition("/")[0] for file in files} - {""}
            entries += [{"type": "directory", "path": folder, "oid": commit} for folder in folders]
            if verb in ("", "revision"):
                card = yaml.safe_load(files.get("README.md", b"").strip(b"-\n"))
                siblings = [{"rfilename": file} for file in files]
                answer = {"id": repository, "sha": commit, "siblings": siblings, "cardData": card}
            elif verb == "tree" and path in {"", *folders}:
                below = [
                    entry for entry in entries if entry["path"].startswith(path) and entry["path"] != path
                ]
                answer = [entry for entry in below if recursive or entry["path"].rpartition("/")[0] == path]
            elif verb == "paths-info":
                asked = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
                answer = [entry for entry in entries if entry["path"] in asked]
            elif verb == "resolve" and path in files:
                etag = hashlib.sha1(files[path]).hexdigest()
                first, _, last = self.headers.get("Range", "").removeprefix("bytes=").partition("-")
                part = files[path][int(first or 0) : int(last) + 1 if last else None]
                if sent is not None and self.command == "GET":
                    sent[path] += len(part)
                return self.reply(part, 206 if first else 200, {"X-Repo-Commit": commit, "ETag": f'"{etag}"'})
            else:
                return self.reply(b"{}", 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
            return self.reply(json.dumps(answer).encode(), 200, {})

        def reply(self, body, status, headers):
            self.send_response(status)
            for key, value in {**headers, "Content-Length": len(body)}.items():
                self.send_header(key, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def online(address, tmp_path):
    """The environment of a command that is to use the stand-in."""
    environment = {"HF_ENDPOINT": address, "HF_HOME": str(tmp_path / "hf"), "HF_HUB_OFFLINE": "0"}
    return environment | {"HF_UPDATE_DOWNLOAD_COUNTS": "0", "HF_HUB_DISABLE_TELEMETRY": "1"}

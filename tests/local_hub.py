"""A server on loopback that answers as the Hugging Face hub does, for one repository's tags."""

import hashlib
import json
import os
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

REPOSITORY = "some/thing"


def commit_of(tag):
    return hashlib.sha1(tag.encode()).hexdigest()


def files_of(folder):
    paths = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def client_environment(home, endpoint):
    """For a process that has its own caches and reaches no other host."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    quiet = {"HF_UPDATE_DOWNLOAD_COUNTS": "0", "HF_HUB_DISABLE_TELEMETRY": "1"}
    return kept | quiet | {"HF_HOME": str(home), "HF_ENDPOINT": endpoint, "NO_PROXY": "127.0.0.1"}


@contextmanager
def local_hub(tags, failing=(), mirrored=()):
    """Serve {tag: {file name: bytes}}. Yields the address, and the list of the paths asked for.

    While `failing` has {(commit, file name): status}, that is the answer. For the `mirrored`
    tags, as at a mirror, the answer that there is no such file is a bare 404.
    """
    commits = {commit_of(tag): files for tag, files in tags.items()}
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            pattern = rf".*/{REPOSITORY}/([\w-]+)/([^/]+)/?(.*)"
            found = re.fullmatch(pattern, urlsplit(self.path).path)
            if not found:
                return self.answer(404)
            action, revision, name = found.groups()
            commit = revision if revision in commits else commit_of(revision)
            if commit not in commits:
                return self.answer(404, X_Error_Code="RevisionNotFound")
            files = commits[commit]
            hashes = {key: hashlib.sha1(content).hexdigest() for key, content in files.items()}
            if (commit, name) in failing:
                return self.answer(failing[commit, name])
            if action == "resolve" and name in files:
                return self.answer(200, files[name], X_Repo_Commit=commit, ETag=hashes[name])
            within = [key for key in files if not name or key.startswith(f"{name}/")]
            if not within:
                if commit in map(commit_of, mirrored):
                    return self.answer(404)
                return self.answer(404, X_Repo_Commit=commit, X_Error_Code="EntryNotFound")
            listing = [
                {"type": "file", "path": key, "size": len(files[key]), "oid": hashes[key]}
                for key in within
            ]
            body = {"id": REPOSITORY, "sha": commit} if action == "revision" else listing
            return self.answer(200, json.dumps(body).encode())

        def do_HEAD(self):
            self.do_GET()

        def answer(self, status, body=b"", **headers):
            self.send_response(status)
            for name, value in (headers | {"Content_Length": len(body)}).items():
                self.send_header(name.replace("_", "-"), str(value))
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", asked
        finally:
            server.shutdown()

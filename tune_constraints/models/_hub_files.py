"""Downloading a model's files, of which one counts as absent only if the hub has said so.

transformers takes an optional file that it could not fetch, such as a chat template, for one that
the model does not have. So each is asked for here first, and the cache keeps either answer.
"""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import huggingface_hub as hub  # It imports its own modules only when they are used.

GENERATION_CONFIG = "generation_config.json"

_OF_EVERY_TOKENIZER = (
    "tokenizer_config.json",
    "tokenizer.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
)
_NAMED_TEMPLATES = "additional_chat_templates"
_WEIGHTS = (  # In the order in which transformers prefers them.
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)


class HubFiles:
    """The files of the model `name` at one commit. With no answer, methods raise `OSError`."""

    def __init__(self, name: str, commit: str) -> None:
        self._name, self._commit = name, commit

    def fetch(self, file: str) -> Path | None:
        """The file in the cache, downloaded if need be, or None if the model has no such file."""
        if self._is_unknown(file):
            try:
                hub.hf_hub_download(self._name, file, revision=self._commit)
            except Exception as error:  # The library has no common base for its failures.
                if not self._means_absent(error):
                    raise _unanswered(file, error) from error
                self._note_absence(file)
        return self._cached(file)

    def fetch_new(self, files: Iterable[str]) -> bool:
        """Fetch these files, and say whether the cache has gained any."""
        fetched = [self.fetch(file) for file in files if self._is_unknown(file)]
        return any(fetched)

    def fetch_tokenizer(self) -> None:
        """The files that any tokenizer reads. Its class may name more."""
        if any(map(self._is_unknown, _OF_EVERY_TOKENIZER)):
            # The named templates come first, so that a cache with the rest has them too.
            self.fetch_new([*self._named_templates(), *_OF_EVERY_TOKENIZER])

    def fetch_weights(self) -> bool:
        """Fetch the weights, and say whether they were all in the usual files."""
        from transformers.utils import is_peft_available

        config = self.fetch("config.json")
        if config is None or "transformers_weights" in json.loads(config.read_bytes()):
            return False
        if is_peft_available() and self.fetch("adapter_config.json"):
            return False
        path = next(filter(None, map(self.fetch, _WEIGHTS)), None)
        if path is None or path.suffix != ".json":
            return path is not None
        shards = dict.fromkeys(json.loads(path.read_bytes())["weight_map"].values())
        return all(map(self.fetch, shards))

    def _cached(self, file: str) -> Path | None:
        path = hub.try_to_load_from_cache(self._name, file, revision=self._commit)
        return Path(path) if isinstance(path, str) else None

    def _is_unknown(self, file: str) -> bool:
        """Whether the cache has neither the file nor the hub's word that there is none."""
        if hub.try_to_load_from_cache(self._name, file, revision=self._commit) is not None:
            return False
        try:  # `hf download` keeps the list of the files.
            listed = hub.get_cached_repo_tree(self._name, revision=self._commit)
        except hub.errors.CachedRepoTreeNotFoundError:
            return True
        return any(entry.path == file for entry in listed)

    def _means_absent(self, error: Exception) -> bool:
        """A mirror may answer with a bare 404. That counts only from one that has this commit."""
        if isinstance(error, hub.errors.RemoteEntryNotFoundError):
            return True
        if _status(error) == 404:
            with suppress(Exception):
                return hub.file_exists(self._name, "config.json", revision=self._commit)
        return False

    def _note_absence(self, file: str) -> None:
        """The library does so only if the answer names the commit, which a mirror's may not."""
        folder = hub.file_download.repo_folder_name(repo_id=self._name, repo_type="model")
        mark = Path(hub.constants.HF_HUB_CACHE, folder, ".no_exist", self._commit, file)
        with suppress(OSError):  # A cache that cannot be written only costs another request.
            mark.parent.mkdir(parents=True, exist_ok=True)
            mark.touch()

    def _named_templates(self) -> list[str]:
        try:
            entries = hub.list_repo_tree(self._name, _NAMED_TEMPLATES, revision=self._commit)
            return [entry.path for entry in entries if entry.path.endswith(".jinja")]
        except Exception as error:
            if self._means_absent(error):
                return []
            raise _unanswered(next(filter(self._is_unknown, _OF_EVERY_TOKENIZER)), error) from error


def _status(error: Exception) -> int | None:
    response = getattr(error.__cause__ or error, "response", None)
    return None if response is None else response.status_code


def _unanswered(file: str, error: Exception) -> OSError:
    if status := _status(error):
        reason = f"answered with status {status}; try again later"
    elif hub.is_offline_mode():
        reason = "is off under HF_HUB_OFFLINE; run `tune-constraints prepare` where it is not"
    else:
        reason = f"did not provide it: {error.__cause__ or error}"
    return OSError(f"the local cache has no record of {file}, and the hub {reason}")

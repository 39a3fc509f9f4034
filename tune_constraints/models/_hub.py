"""Loading Hugging Face models: from the local cache first, and never with a file missing."""

import copy
import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import huggingface_hub as hub  # It imports its own modules only when they are used.

from tune_constraints.core import InputError

GENERATION_CONFIG = "generation_config.json"

_TOKENIZER_FILES = (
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
_OPTIONS_FOR_OTHER_WEIGHTS = {"subfolder", "variant", "gguf_file", "use_safetensors"}

_MODEL_FILES = {".json", ".txt", ".model", ".safetensors", ".bin"}


class HubFiles:
    """Downloads the files of the model `name` at one commit.

    A file counts as absent only if the hub has said so. transformers takes an optional file that it
    could not fetch, such as a chat template, for one that the model does not have. So each is asked
    for here first, and the cache keeps either answer. With no answer, methods raise `OSError`.
    """

    def __init__(self, name: str, commit: str) -> None:
        self._name, self._commit = name, commit

    def fetch(self, file: str) -> Path | None:
        """The file in the cache, downloaded if need be, or None if the model has no such file."""
        if self._is_unknown(file):
            try:
                hub.hf_hub_download(self._name, file, revision=self._commit)
            except Exception as error:  # The library has no common base for its failures.
                if not self._means_absent(error):
                    raise _no_answer_error(file, error) from error
                self._note_absence(file)
        return self._cached(file)

    def fetch_new(self, files: Iterable[str]) -> bool:
        """Fetch these files, and say whether the cache has gained any."""
        fetched = [self.fetch(file) for file in files if self._is_unknown(file)]
        return any(fetched)

    def fetch_tokenizer(self) -> None:
        """The files that any tokenizer reads. Its class may name more."""
        if any(map(self._is_unknown, _TOKENIZER_FILES)):
            # The named templates come first, so that a cache with the rest has them too.
            self.fetch_new([*self._named_templates(), *_TOKENIZER_FILES])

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
            raise _no_answer_error(
                next(filter(self._is_unknown, _TOKENIZER_FILES)), error
            ) from error


def _status(error: Exception) -> int | None:
    response = getattr(error.__cause__ or error, "response", None)
    return None if response is None else response.status_code


def _no_answer_error(file: str, error: Exception) -> OSError:
    if status := _status(error):
        reason = f"answered with status {status}; try again later"
    elif hub.is_offline_mode():
        reason = "is off under HF_HUB_OFFLINE; run `tune-constraints prepare` where it is not"
    else:
        reason = f"did not provide it: {error.__cause__ or error}"
    return OSError(f"the local cache has no record of {file}, and the hub {reason}")


def load_config(name: str, revision: str | None = None) -> Any:
    """The configuration of a model on the hub or in a folder."""
    return _load("AutoConfig", "configuration", name, revision, {})


def config_as_data(config: Any) -> dict[str, Any]:
    """A configuration as JSON, without where it was read or by which version of transformers."""
    architecture = json.loads(config.to_json_string(use_diff=False))
    for key in ("_name_or_path", "transformers_version"):
        architecture.pop(key, None)
    return architecture


def config_from_data(architecture: Mapping[str, Any]) -> Any:
    """The reverse of `config_as_data`. It opens no file."""
    import transformers

    return transformers.AutoConfig.for_model(**copy.deepcopy(architecture))


def load_tokenizer(name: str, revision: str | None = None, **options: Any) -> Any:
    """A model's tokenizer. `options` go to `from_pretrained`."""
    return _load("AutoTokenizer", "tokenizer", name, revision, options)


def load_transformer(
    name: str, auto_class: str = "AutoModel", revision: str | None = None, **options: Any
) -> Any:
    """A float32 model in evaluation mode. `options` go to `auto_class.from_pretrained`."""
    # By default transformers swaps layers for kernels that it downloads from the hub and runs.
    defaults = {"dtype": "float32", "use_kernels": False}
    return _load(auto_class, "weights", name, revision, defaults | options)


def load_generation_config(name: str, commit: str | None) -> Any:
    """The model's generation_config.json, or None if it has none. A folder has no `commit`."""
    from transformers import GenerationConfig

    with _loading("generation settings", name, commit):
        if commit is None:
            path: Path | None = Path(name, GENERATION_CONFIG)
        else:
            path = HubFiles(name, commit).fetch(GENERATION_CONFIG)
        return GenerationConfig.from_pretrained(path.parent) if path and path.exists() else None


def download_weights(name: str, auto_class: str, commit: str) -> None:
    """Put a model's weights in the cache. They are read only if that alone shows their files."""
    with _loading("weights", name, commit):
        is_complete = HubFiles(name, commit).fetch_weights()
    if not is_complete:
        load_transformer(name, auto_class, commit, dtype="auto")


def load_checked(
    name: str, auto_class: str, revision: str | None, **options: Any
) -> tuple[Any, tuple[str, ...]]:
    """The model, and the names of its weights that are random. Only a head's or pooler's may be."""
    model, report = load_transformer(
        name, auto_class, revision, output_loading_info=True, **options
    )
    resized = (key if isinstance(key, str) else key[0] for key in report["mismatched_keys"])
    missing = sorted({*report["missing_keys"], *resized})
    body = "" if model.base_model is model else f"{model.base_model_prefix}."
    if lacking := [key for key in missing if key.startswith(body) and "pooler" not in key]:
        raise InputError(
            f"the model {name!r} lacks {len(lacking)} of the weights that its config.json "
            f"describes, such as {lacking[0]}"
        )
    return model, tuple(missing)


def pin(name: str, revision: str | None) -> tuple[str, str | None]:
    """A model's version, and the revision that loads it again, without importing transformers.

    On the hub both are its commit. A folder's version is a hash of its files, with no revision.
    """
    if Path(name).is_dir():
        return _folder_hash(Path(name)), None
    import huggingface_hub as hub

    try:
        config = hub.try_to_load_from_cache(name, "config.json", revision=revision)
        if not isinstance(config, str):
            with _quiet_downloads():
                config = hub.hf_hub_download(name, "config.json", revision=revision)
    except Exception as error:  # The library has no common base for its failures.
        raise _load_error("configuration", name, revision, error) from error
    commit = Path(config).parent.name
    return commit, commit


def _folder_hash(folder: Path) -> str:
    if not (folder / "config.json").is_file():
        raise InputError(f"the model folder {folder} has no config.json; use `save_pretrained`")
    digest = hashlib.sha256()
    for path in sorted(folder.iterdir()):
        if path.suffix in _MODEL_FILES and path.is_file():
            with path.open("rb") as file:
                digest.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _load(
    auto_class: str, part: str, name: str, revision: str | None, options: dict[str, Any]
) -> Any:
    import transformers

    commit = None if Path(name).is_dir() else pin(name, revision)[1]
    loader = getattr(transformers, auto_class)
    load = partial(
        loader.from_pretrained, name, revision=commit, trust_remote_code=False, **options
    )
    with _loading(part, name, revision):
        if commit is None or part == "configuration":  # `pin` has fetched that.
            loaded = load(local_files_only=True)
        else:
            loaded = _load_from_hub(load, part, HubFiles(name, commit))
        # Without its files, transformers builds a tokenizer that knows only its special tokens.
        if part == "tokenizer" and len(loaded) <= len(loaded.all_special_tokens) + 1:
            raise OSError("it has no vocabulary; save the tokenizer beside the model")
    return loaded


def _load_from_hub(load: partial[Any], part: str, files: HubFiles) -> Any:
    # `from_pretrained` has no "cache first" mode: if it may download, it asks the hub even about a
    # cached tokenizer at a fixed commit, and fails if that request times out.
    if part == "weights":
        is_cached = _OPTIONS_FOR_OTHER_WEIGHTS.isdisjoint(load.keywords) and files.fetch_weights()
        loaded = load(local_files_only=is_cached)
    else:
        files.fetch_tokenizer()
        try:
            loaded = load(local_files_only=True)
        except Exception:  # Its vocabulary may be in files that only transformers can name.
            loaded = load(local_files_only=False)
    # Only its class tells which other files it would have read.
    if files.fetch_new(_optional_files(part, loaded)):
        del loaded
        return load(local_files_only=True)
    return loaded


def _optional_files(part: str, loaded: Any) -> Iterable[str]:
    if part == "tokenizer":
        return loaded.vocab_files_names.values()
    model = loaded[0] if isinstance(loaded, tuple) else loaded  # With `output_loading_info`.
    return [GENERATION_CONFIG] if model.can_generate() else []


@contextmanager
def _loading(part: str, name: str, revision: str | None) -> Iterator[None]:
    try:
        with quiet_transformers(), _quiet_downloads():
            yield
    except Exception as error:  # Missing files surface as errors of many types.
        raise _load_error(part, name, revision, error) from error


def _load_error(part: str, name: str, revision: str | None, error: Exception) -> InputError:
    from huggingface_hub.errors import LocalEntryNotFoundError

    cause = " ".join(str(error).strip().split("\n")[0].split())[:300].rstrip(".")
    if isinstance(error, LocalEntryNotFoundError):
        cause = "it is not in the local cache, and the hub did not provide it"
    elif part == "tokenizer" and "tiktoken" in cause:  # transformers tries that reader last.
        cause = (
            "its .model file is not a whole SentencePiece model; copy it again, or run `git lfs "
            "pull`. A file in tiktoken's format needs `pip install tiktoken`"
        )
    model = f"{name!r} at revision {revision!r}" if revision else repr(name)
    message = f"cannot load the {part} of the model {model} ({cause})"
    if part == "configuration" and not Path(name).is_dir():
        message += (
            ". Expected a name on the Hugging Face hub, such as FacebookAI/roberta-base, or a "
            "folder; check the spelling, the network, and HF_TOKEN if the model is private"
        )
    return InputError(message)


@contextmanager
def _quiet_downloads() -> Iterator[None]:
    from huggingface_hub import utils

    were_off = utils.are_progress_bars_disabled()
    if not were_off:
        utils.disable_progress_bars()
    try:
        yield
    finally:
        if not were_off:
            utils.enable_progress_bars()


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hide the progress bars and warnings of transformers for a while."""
    from transformers.utils import logging

    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    if had_bars:
        logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()

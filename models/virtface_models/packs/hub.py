"""Finds a published weights file on this machine, or else fetches it from the model hub."""

import logging
import os
import re
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from virtface_models.errors import InvalidPack, InvalidRequest, TooLarge, Unavailable
from virtface_models.packs.pack import file_hash

PATIENCE = 45.0
"""Seconds that a download may take, beyond the time that its size needs on a slow line."""
LONG_PATIENCE = 330.0
"""For a download that was asked for by name. The hub counts its rate limits over five minutes."""

_SLOW_BYTES_A_SECOND = 50_000
_CONNECTING = 6.0  # one lost packet of a name lookup costs five seconds


class _Absent(Unavailable):
    """The hub has no such file at that revision."""


@dataclass(frozen=True)
class HubFile:
    repository: str
    name: str
    sha256: str
    size: int
    revision: str = "main"
    """A commit, since a new upload to `main` would fail the hash. `main` is tried next: a mirror may hold no other."""

    def local(self) -> Path | None:
        """From VIRTFACE_WEIGHTS_DIR or the cache. Uses no network."""
        given = os.environ.get("VIRTFACE_WEIGHTS_DIR")
        for folder in [Path(given).expanduser(), cache_folder()] if given else [cache_folder()]:
            path = folder / self.name
            if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises where the home folder cannot be entered)
                if file_hash(path) != self.sha256:
                    raise InvalidPack(f"{path} does not have the SHA-256 {self.sha256}. Delete or replace it.")
                return path
        return None

    def fetch(self, *, patience: float = PATIENCE) -> Path:
        if found := self.local():
            return found
        target = cache_folder() / self.name
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            with suppress(_Absent):
                if self.revision != "main" and self._kept(self.revision, target, patience):
                    return target
            if self._kept("main", target, patience):
                return target
        except (Unavailable, OSError) as error:
            unwritable = f"{target.parent} cannot be written: {getattr(error, 'strerror', '')}; set XDG_CACHE_HOME"
            raise Unavailable(
                f"{self.name} could not be downloaded ({unwritable if isinstance(error, OSError) else error}). Run "
                f"`virtface models pull` where the hub answers, or take the file from {self.repository} on the hub "
                "and put it in the folder that VIRTFACE_WEIGHTS_DIR names."
            ) from None
        raise InvalidPack(
            f"The hub's {self.name} does not have the SHA-256 {self.sha256}, so it was not kept. "
            "Put the right file in the folder that VIRTFACE_WEIGHTS_DIR names."
        )

    def _kept(self, revision: str, target: Path, patience: float) -> bool:
        """False if other bytes came."""
        with suppress(TooLarge), tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as folder:
            file = _download(self.repository, self.name, revision, folder, self.size, patience)
            if file_hash(file) == self.sha256:
                with file.open("r+b") as written:
                    os.fsync(written.fileno())
                file.replace(target)
                return True
        return False


def split_address(address: str) -> tuple[str, str]:
    """The repository and the file of `hf://OWNER/REPO/FILE`."""
    found = re.fullmatch(r"hf://([^/@]+/[^/@]+)/(.+)", address)
    if not found or {"", ".", ".."} & set(re.split(r"[/\\:]", found[2])):
        raise InvalidRequest(f"Write hf://OWNER/REPO/FILE, with any revision in --revision; not {address!r:.200}.")
    return found[1], found[2]


@contextmanager
def borrowed(address: str, revision: str, *, most_bytes: int) -> Iterator[Path]:
    """Any file of the hub, until the block ends."""
    repository, name = split_address(address)
    with tempfile.TemporaryDirectory(prefix="virtface-") as folder:
        try:
            file = _download(repository, name, revision, folder, most_bytes, LONG_PATIENCE)
        except Unavailable as error:
            raise Unavailable(
                f"{address} could not be downloaded ({error.detail}). Check the address and revision, "
                "or download the file yourself and give its path."
            ) from None
        yield file


def cache_folder() -> Path:
    chosen = os.environ.get("XDG_CACHE_HOME")
    return Path(chosen, "virtface") if chosen else user_cache_path("virtface", appauthor=False)


def _download(repository: str, name: str, revision: str, folder: str, most_bytes: int, patience: float) -> Path:
    """On a thread that can be left behind, since the library waits as long as the hub's Retry-After says."""
    if os.environ.get("HF_HUB_OFFLINE", "").lower() in ("1", "true", "yes", "on"):  # The library reads it only once.
        raise Unavailable("HF_HUB_OFFLINE is set")
    from huggingface_hub.utils.tqdm import tqdm

    deadline = time.monotonic() + patience
    outcome: Future[Path] = Future()

    class Bar(tqdm):
        """The library's only hook into a transfer."""

        def __init__(self, *, total: int | None = None, **options: Any) -> None:
            nonlocal deadline
            super().__init__(total=total, leave=False, **options)  # type: ignore[no-untyped-call, unused-ignore]
            self.received = 0
            self.update(0)
            deadline += (total or 0) / _SLOW_BYTES_A_SECOND

        def update(self, n: int = 1) -> None:
            self.received += n
            if max(self.received, self.total or 0) > most_bytes:
                raise TooLarge(f"The file on the hub is over {most_bytes:,} bytes.")
            super().update(n)

    def run() -> None:
        try:
            outcome.set_result(_ask_hub(repository, name, revision=revision, local_dir=folder, tqdm_class=Bar))
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="hub", daemon=True).start()
    while not wait([outcome], 0.1).done:
        if time.monotonic() > deadline:
            raise Unavailable(f"the hub stayed busy or slow for over {patience:g} seconds")
    return outcome.result()


def _ask_hub(repository: str, name: str, **options: Any) -> Path:
    """A busy hub is asked again. One that is out of reach is not, or each command offline would wait half a minute."""
    from huggingface_hub import constants, errors, get_token, hf_hub_download

    # The telemetry tells the hub about this machine's software, and Xet's transfers pass by the size limit.
    constants.HF_HUB_DISABLE_TELEMETRY = constants.HF_HUB_DISABLE_XET = True
    logging.getLogger("huggingface_hub").handlers.clear()  # Its warnings reach our own log.
    endpoint = os.environ.get("HF_ENDPOINT", "").rstrip("/") or None
    ask = partial(hf_hub_download, repository, name, endpoint=endpoint, headers={"user-agent": "virtface"}, **options)
    token, first_try = None, True
    while True:
        try:
            return Path(ask(etag_timeout=_CONNECTING, token=token, force_download=first_try))
        except errors.HFValidationError as error:
            raise InvalidRequest(f"{repository!r:.100} is no repository's name. {error}") from None
        except TooLarge:
            raise
        except Exception as error:
            if isinstance(error, OSError) and error.errno:  # the disk's
                raise
            cause = error if hasattr(error, "response") else error.__cause__ or error
            status = getattr(getattr(cause, "response", None), "status_code", 0)
            if status == 401 and token is None and get_token():  # An expired token must not bar a public file.
                token = False
            elif first_try and (status in (408, 429) or status >= 500 or type(cause).__name__ == "ReadTimeout"):
                first_try = False  # Without `force_download`, the library waits and tries again.
            else:
                reason = f"the hub answered {status}" if status else str(cause) or type(cause).__name__
                cure = "; check HF_TOKEN" if status == 401 else ""
                raise (_Absent if status == 404 else Unavailable)(reason + cure) from None

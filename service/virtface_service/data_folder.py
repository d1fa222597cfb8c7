"""The folder that holds a deployment's SQLite file and its packs. Except on Windows, only its owner can read them."""

import os
from contextlib import suppress
from pathlib import Path

from virtface_models.errors import Unavailable


class DataFolder:
    def __init__(self, path: Path | None) -> None:
        self.database = database_file(path)
        self.path = self.database.parent
        self.packs = self.path / "packs"
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            # A folder with other things in it is not ours to close, and a mounted one may not let us.
            if not any(self.path.iterdir()):
                with suppress(PermissionError):
                    self.path.chmod(0o700)
            self.packs.mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            cause = "it is a file" if self.path.is_file() else error.strerror
            raise Unavailable(
                f"The data folder {self.path} cannot be used: {cause}. Name another with --data-dir."
            ) from None


def database_file(folder: Path | None) -> Path:
    # Not platformdirs: on macOS and Windows it names another folder, and existing galleries and keys would be missed.
    home = Path(os.environ.get("XDG_DATA_HOME", ""))
    folder = Path(folder or (home if home.is_absolute() else Path("~/.local/share")) / "virtface")
    return folder.expanduser().absolute() / "virtface.db"

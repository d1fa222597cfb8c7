"""What `virtface serve` can be told. Each field is a flag and a VIRTFACE_* variable; the flag wins."""

import ipaddress
import re
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt, SecretStr, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from virtface_models.errors import InvalidRequest

MIB = 1 << 20

Amount = Annotated[float, Field(gt=0, le=1e9)]
_HOSTS = r"[a-z0-9_.-]+", "host names between commas, with no scheme, port"
_ORIGINS = r"[a-z][a-z0-9+.-]*://[][a-z0-9_.:-]+", "origins such as https://app.example between commas, with no path"


def _listed(pattern: str, wanted: str, text: object) -> object:
    if not isinstance(text, str):
        return text
    names = [name.removesuffix("/") for name in text.lower().replace(",", " ").split()]
    if not all(re.fullmatch(pattern, name) for name in names):
        raise ValueError(f"give {wanted} or wildcard")
    return names


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="VIRTFACE_", env_ignore_empty=True, frozen=True)

    host: Annotated[str, Field(min_length=1)] = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8000
    model: str | None = None
    data_dir: Path | None = None
    database_url: Annotated[str | None, Field(repr=False)] = None
    device: str = "cpu"
    liveness_threshold: Annotated[float, Field(gt=0, lt=1)] = 0.5

    api_key: SecretStr | None = None
    no_auth: bool = False
    allowed_hosts: Annotated[frozenset[str], NoDecode, BeforeValidator(partial(_listed, *_HOSTS))] = frozenset()
    cors_origins: Annotated[frozenset[str], NoDecode, BeforeValidator(partial(_listed, *_ORIGINS))] = frozenset()
    root_path: str = ""

    max_image_mib: Amount = 32
    max_megapixels: Amount = 120
    max_images: PositiveInt = 64
    max_request_mib: Amount = 128
    max_faces: PositiveInt = 256

    workers: Annotated[int, Field(ge=1, le=256)] = 1
    threads: PositiveInt | None = None
    max_queue: PositiveInt = 128
    max_buffer_mib: Amount = 256
    timeout: Amount = 30
    log_level: Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(str.lower)] = "info"
    log_decisions: bool = False

    @property
    def is_loopback(self) -> bool:
        """A name other than `localhost` may resolve to anything, so it does not count."""
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host.lower() == "localhost"

    @field_validator("port", mode="before")
    @classmethod
    def _not_a_service_link(cls, port: object) -> object:
        # Kubernetes sets VIRTFACE_PORT=tcp://… in every pod beside a Service named virtface.
        return cls.model_fields["port"].default if str(port).startswith("tcp://") else port

    @field_validator("api_key")
    @classmethod
    def _fits_a_header(cls, key: SecretStr | None) -> SecretStr | None:
        if key is None:
            return None
        secret = key.get_secret_value().strip()
        if not re.fullmatch(r"[!-~]+", secret):
            raise ValueError("use ASCII letters, digits and punctuation, with no spaces")
        return SecretStr(secret)

    @field_validator("root_path")
    @classmethod
    def _a_prefix(cls, path: str) -> str:
        path = path.rstrip("/")
        if not re.fullmatch(r"(/[\w~-][\w.~-]*)*", path, re.ASCII):
            raise ValueError("give a path such as /faces, in letters, digits and `-._~`")
        if re.match(r"/(v1$|v1/galleries\b|assets\b)", path):
            raise ValueError("the service's own paths start like this, so choose another prefix")
        return path

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.no_auth and self.api_key:
            raise ValueError("--no-auth and --api-key contradict each other; drop one (or its variable)")
        if self.workers > 1 and sys.platform != "linux":
            raise ValueError("--workers needs Linux; here, start several services on one database instead")
        return self


def read_settings(**flags: Any) -> Settings:
    """The environment's settings, overridden by the flags that are not None."""
    try:
        return Settings(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        fault = error.errors()[0]
        reason = fault["msg"].removeprefix("Value error, ")
        if fault["loc"]:
            name = str(fault["loc"][0])
            reason = f"--{name.replace('_', '-')} (VIRTFACE_{name.upper()}): {reason}"
        raise InvalidRequest(f"{reason}.") from None

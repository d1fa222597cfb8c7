"""`virtface keys`. A running server follows each change at once."""

from typing import Annotated, Literal

import typer

from virtface_models.terminal import note, say, say_json, say_result
from virtface_service.cli import options

commands = typer.Typer(
    name="keys",
    help="Create, list and revoke API keys.\n\nExample: virtface keys create door --scope match",
    no_args_is_help=True,
)


@commands.command()
def create(
    name: Annotated[str, typer.Argument(help="A label that says who holds the key.")] = "",
    scope: Annotated[
        Literal["match", "read", "write", "admin", "metrics"],
        typer.Option(help="Up to admin, each allows all that those before it do. metrics reaches /metrics alone."),
    ] = "write",
    gallery: Annotated[str | None, typer.Option(help="Allow no gallery but this one.")] = None,
    expires: Annotated[
        str | None,
        typer.Option(help="After a span (s, m, h, d or w, as in 90d), or at a date or time in UTC."),
    ] = None,
    *,
    site: options.Records,
    as_json: options.Json = False,
) -> None:
    """Make a key and print its secret, once. From the first key on, the service asks every caller for one.

    Example: virtface keys create door --scope match --gallery staff
    """
    with site.open() as deployment:
        key, secret = deployment.keys.create(name=name, scope=scope, gallery=gallery, expires=expires)
    if as_json:
        say_json({**vars(key), "key": secret})
    else:
        until = f" until {key.expires_at}" if key.expires_at else ""
        note(f"Key {key.id} has the scope {key.scope}{until}. Keep its secret now: it cannot be shown again.")
        say(secret)


@commands.command("list")
def list_keys(site: options.Records, as_json: options.Json = False) -> None:
    """List the keys, without their secrets.

    Example: virtface keys list
    """
    with site.open() as deployment:
        found = deployment.keys.list()
    if as_json:
        say_json({"keys": [vars(key) for key in found]})
        return
    if not found:
        note("There are no keys. `virtface keys create` makes one.")
    for key in found:
        state = f"revoked {key.revoked_at}" if key.revoked_at else f"created {key.created_at}"
        if key.expires_at and not key.revoked_at:
            state = f"{'expired' if key.expired else 'expires'} {key.expires_at}"
        galleries = "all galleries" if key.gallery is None else f"only '{key.gallery}'"
        say(f"{key.id}  {key.scope:<7}  {state}  {galleries}  {key.name}")


@commands.command()
def revoke(
    key_id: Annotated[str, typer.Argument(metavar="ID", help="The key's id, or its secret.")],
    site: options.Records,
    as_json: options.Json = False,
) -> None:
    """Revoke a key for good. Its next request fails, on every replica.

    Example: virtface keys revoke 3f9c0a1b77de
    """
    with site.open() as deployment:
        key = deployment.keys.revoke(key_id)
    say_result(as_json, vars(key), f"Revoked key {key.id}.")

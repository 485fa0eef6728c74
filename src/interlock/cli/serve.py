"""`interlock serve`."""

import re

import click

from interlock.cli.home import open_home
from interlock.gate.identity.gateways import DEFAULT_PORT

_FILE = click.Path(exists=True, dir_okay=False)


def _pairs(ctx: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    pairs = {name: value for name, _, value in (each.partition("=") for each in given) if name and value}
    if len(pairs) < len(given):
        raise click.BadParameter(f"give {parameter.metavar}, and each name once")
    return pairs


def _origin(ctx: click.Context, parameter: click.Parameter, given: str | None) -> str | None:
    """As a browser spells it, since the two are compared."""
    if given is None:
        return None
    found = re.fullmatch(
        r"(https?)://([a-z0-9_.-]+|\[[0-9a-f:]+\])(?::([0-9]{1,5}))?/?", given.strip().lower()
    )
    if not found or int(found[3] or 1) not in range(1, 65536):
        raise click.BadParameter(
            "give a scheme and an ASCII host with no path, such as https://gate.example.com"
        )
    scheme, host, port = found[1], found[2], int(found[3] or 0)
    if scheme == "http" and host != "localhost":
        raise click.BadParameter(
            "only localhost may use http, or sessions would cross the network in the clear"
        )
    return f"{scheme}://{host}" + f":{port}" * (port not in (0, 443 if scheme == "https" else 80))


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=DEFAULT_PORT,
    show_default=True,
    help="0 picks a free one.",
)
@click.option("--tls-cert", type=_FILE, help="The certificate chain, in PEM.")
@click.option("--tls-key", type=_FILE, help="Its private key, unless the same file holds that too.")
@click.option("--behind-proxy", is_flag=True, help="A proxy in front provides TLS.")
@click.option(
    "--public-url",
    metavar="URL",
    callback=_origin,
    help="Where browsers find the dashboard, if not at localhost.",
)
@click.option(
    "--node-port", type=click.IntRange(0, 65535), help="Listen for nodes on this port. 0 picks a free one."
)
@click.option("--node-host", help="The address on which to listen for nodes. [default: --host]")
@click.option(
    "--node-address",
    "node_addresses",
    multiple=True,
    metavar="HOST:PORT",
    help="Where nodes find that port, for invitations. Can be repeated.",
)
@click.option(
    "--database",
    metavar="URL",
    envvar="INTERLOCK_DATABASE",
    help="Keep the ledger in this PostgreSQL database. The home remembers it.",
)
@click.option("--on-demand", is_flag=True, hidden=True)
@click.option(
    "--rate",
    type=click.IntRange(min=0),
    help="Requests a second for each caller; 0 for no limit. [default: 1000, and no limit on loopback]",
)
@click.option(
    "--max-body", type=click.IntRange(min=1), default=8 << 20, metavar="BYTES", help="[default: 8 MiB]"
)
@click.option(
    "--a2a", multiple=True, metavar="NAME=URL", callback=_pairs, help="Govern an A2A agent. Can be repeated."
)
@click.option(
    "--a2a-secret",
    multiple=True,
    metavar="NAME=SECRET",
    callback=_pairs,
    help="The stored secret that is that agent's bearer token.",
)
def serve(
    host: str,
    port: int,
    tls_cert: str | None,
    tls_key: str | None,
    behind_proxy: bool,
    public_url: str | None,
    node_port: int | None,
    node_host: str | None,
    node_addresses: tuple[str, ...],
    database: str | None,
    on_demand: bool,
    rate: int | None,
    max_body: int,
    a2a: dict[str, str],
    a2a_secret: dict[str, str],
) -> None:
    """Serve the gate over HTTP to agents that hold a token, and the dashboard.

    \b
      TOKEN=$(interlock agent add support-bot)
      interlock serve &
      curl -H "Authorization: Bearer $TOKEN" localhost:8642/v1/actions \\
        -d '{"tool": "search"}'
    """
    from interlock.server import serving

    if tls_key and not tls_cert:
        raise click.UsageError("--tls-key needs --tls-cert.")
    if node_port is None and (node_host or node_addresses):
        raise click.UsageError("--node-host and --node-address need --node-port.")
    if database:
        from interlock.cli.database import use_database

        use_database(database)
    options = serving.Options(
        host=host,
        port=port,
        certificate=tls_cert,
        key=tls_key,
        behind_proxy=behind_proxy,
        rate=rate,
        most_bytes=max_body,
        upstreams=a2a,
        upstream_secrets=a2a_secret,
        public_origin=public_url,
        on_demand=on_demand,
        node_port=node_port,
        node_host=node_host or host,
        node_addresses=node_addresses,
    )
    serving.serve(open_home()[1], options, click.echo)

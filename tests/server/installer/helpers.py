"""The configs in a test's home folder."""

from token_budget.sources.clients import CLIENTS, Machine, read_config


def config_of(client, data=None):
    path = CLIENTS[client].user_config(Machine())
    if data is not None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    return path


def servers(client):
    return read_config(config_of(client), CLIENTS[client].format)[CLIENTS[client].servers_key]

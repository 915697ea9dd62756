"""What the installer and the gateway need to know of MCP clients: where their configs are, and how to read them."""

from token_budget.sources.client_rules import Rule, known_projects, redefinitions, rules_of
from token_budget.sources.clients import CLIENTS, Client, Machine, api_name, client_of, decode, parse, read_config
from token_budget.sources.config import config_entries, config_servers, is_config
from token_budget.sources.delivery import as_client_sends, is_ours, uses_oauth
from token_budget.sources.gateway_file import ServerConfig, server_configs
from token_budget.sources.jsonc import as_strict, comments_in, without_comments
from token_budget.sources.values import texts

__all__ = [
    "CLIENTS",
    "Client",
    "Machine",
    "Rule",
    "ServerConfig",
    "api_name",
    "as_client_sends",
    "as_strict",
    "client_of",
    "comments_in",
    "config_entries",
    "config_servers",
    "decode",
    "is_config",
    "is_ours",
    "known_projects",
    "parse",
    "read_config",
    "redefinitions",
    "rules_of",
    "server_configs",
    "texts",
    "uses_oauth",
    "without_comments",
]

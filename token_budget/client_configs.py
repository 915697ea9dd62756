"""What the installer and the gateway need to know of MCP clients: where their configs are, and how to read them."""

from token_budget.sources.client_rules import Rule, known_projects, redefinitions, rules_of
from token_budget.sources.clients import CLIENTS, Client, Machine, api_name, client_of, decode, parse, read_config
from token_budget.sources.config import config_entries, config_servers, is_config
from token_budget.sources.delivery import deferral_of, is_ours, uses_oauth
from token_budget.sources.jsonc import as_strict, comments_in, without_comments
from token_budget.sources.values import texts

__all__ = [
    "CLIENTS",
    "Client",
    "Machine",
    "Rule",
    "api_name",
    "as_strict",
    "client_of",
    "comments_in",
    "config_entries",
    "config_servers",
    "decode",
    "deferral_of",
    "is_config",
    "is_ours",
    "known_projects",
    "parse",
    "read_config",
    "redefinitions",
    "rules_of",
    "texts",
    "uses_oauth",
    "without_comments",
]

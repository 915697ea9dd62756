"""Installs the npm packages that some tests need, in the benchmarks' cache: python -m tests.official_clients"""

from tests.benchmarks import peers

TYPESCRIPT_SDK = (
    "@modelcontextprotocol/sdk@1.32.3",
    "@modelcontextprotocol/client@2.6.0",
    "@modelcontextprotocol/server@2.6.0",
    "@modelcontextprotocol/node@2.1.2",
    "zod@4",
)
CLAUDE_CODE = "@anthropic-ai/claude-code@2.1.358"
CODEX = "@openai/codex@0.177.4"
PNPM = "pnpm@10.34.11"


def install_typescript_sdk():
    return peers.npm_packages("typescript-sdk", *TYPESCRIPT_SDK)


def typescript_modules():
    return next(peers.CACHE.absolute().glob("typescript-sdk/node_modules"), None)


def claude_program():
    return min(peers.CACHE.absolute().glob("claude-code/node_modules/@anthropic-ai/claude-code-*/claude"), default=None)


def codex_program():
    return min(peers.CACHE.absolute().glob("codex/node_modules/@openai/codex-*/vendor/*/bin/codex"), default=None)


def pnpm_package():
    return next(peers.CACHE.absolute().glob("pnpm/node_modules/pnpm"), None)


if __name__ == "__main__":
    install_typescript_sdk()
    peers.npm_packages("claude-code", CLAUDE_CODE)
    peers.npm_packages("codex", CODEX)
    peers.npm_packages("pnpm", PNPM)

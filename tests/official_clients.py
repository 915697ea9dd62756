"""Installs the packages that some tests need, in the benchmarks' cache: python -m tests.official_clients"""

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
# In the order of docs/frameworks.md. They need different versions of the MCP SDK, so each has its own environment.
FRAMEWORKS = {
    "openai-agents": ("openai-agents==0.30.0",),
    "pydantic-ai": ("pydantic-ai-slim[mcp,openai]==2.85.0",),
    "langchain": ("langchain==1.7.1", "langchain-mcp-adapters==0.3.2", "langchain-openai==1.8.11"),
}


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


def framework_python(name):
    folder = peers.CACHE.absolute() / name
    return folder / "bin/python" if (folder / "pins.txt").exists() else None


if __name__ == "__main__":
    for framework, pins in FRAMEWORKS.items():
        peers.python_packages(framework, *pins)
    install_typescript_sdk()
    peers.npm_packages("claude-code", CLAUDE_CODE)
    peers.npm_packages("codex", CODEX)
    peers.npm_packages("pnpm", PNPM)

"""Signing in to servers that need OAuth. The SDK runs the flow, and stores and refreshes the tokens."""

import logging

import anyio
import httpx2
from mcp.client.oauth import (
    FileOAuthStore,
    OAuthApp,
    OAuthError,
    PreRegistrationRequiredError,
    UserAuth,
    authorize_in_browser,
)

from token_budget.errors import BudgetError
from token_budget.sources.endpoint import Endpoint
from token_budget.state import oauth_home
from token_budget.text import hide


def _auth(url: str, *, opens_browser: bool = False) -> UserAuth:
    # A key would have to be kept beside the tokens, so the file's permissions are what protects them.
    store = FileOAuthStore(oauth_home(), encryption_key=None)
    handler = authorize_in_browser if opens_browser else None
    return OAuthApp("workspace-tools", store=store, authorization_handler=handler).auth(url, user_id="local")


async def stored_sign_in(endpoint: Endpoint) -> httpx2.Auth | None:
    """None if the user has not signed in to this URL, or gives a key of their own. It never opens a browser."""
    if endpoint.command or "authorization" in map(str.lower, endpoint.headers) or not oauth_home().exists():
        return None
    auth = _auth(endpoint.url)
    return auth if await auth.get_tokens() else None


def log_in(url: str) -> None:
    """Opens the browser, and returns once the tokens are stored."""
    # The SDK logs URLs, which may hold keys.
    logging.getLogger("mcp").setLevel(logging.CRITICAL)
    try:
        anyio.run(_auth(url, opens_browser=True).authorize)
    except PreRegistrationRequiredError:
        raise BudgetError("this server signs in only programs that it knows; give it a key in a header") from None
    except (OAuthError, ValueError) as error:
        raise BudgetError(f"the sign-in failed: {hide(str(error), [url])}") from None


def log_out(url: str) -> bool:
    """Deletes the tokens, and asks their issuer to revoke them. Returns whether there were any."""

    async def forget() -> bool:
        if not await stored_sign_in(Endpoint("", url=url)):
            return False
        await _auth(url).delete_tokens()
        return True

    try:
        return anyio.run(forget)
    except (OAuthError, ValueError) as error:
        raise BudgetError(f"the sign-in could not be removed: {hide(str(error), [url])}") from None

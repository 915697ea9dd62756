"""A chat model behind an OpenAI-compatible endpoint."""

import os
import time
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from server.terminal import show
from token_budget.text import counted, hide, shorten
from tools.base.errors import SetupError, ToolError

GOOGLE_URL = "https://generativelanguage.googleapis.com/v1beta/openai/"
OPENAI_URL = "https://api.openai.com/v1"
_TIMEOUT_SECONDS = 300

# Endpoints that send a model's reasoning in one of these fields want it back on later turns.
_REASONING_FIELDS = ("reasoning_content", "reasoning_details", "extra_content")

Message = dict[str, Any]


class ModelApi(NamedTuple):
    url: str
    key_variable: str
    key: str | None


class _Part(BaseModel):
    # Unknown fields are kept: Gemini wants the signature of each tool call back.
    model_config = ConfigDict(extra="allow")


class Function(_Part):
    name: str = ""
    # JSON text by the protocol; some servers send the object.
    arguments: Any = None


class ToolCall(_Part):
    id: str | None = None
    type: str = "function"
    function: Function


class Reply(_Part):
    content: str | None = None
    refusal: str | None = None
    tool_calls: list[ToolCall] | None = None

    @field_validator("content", mode="before")
    @classmethod
    def _join_parts(cls, content: object) -> object:
        """Some endpoints send a list of parts, of which only the text is the answer."""
        if not isinstance(content, list):
            return content
        texts = (part.get("text") for part in content if isinstance(part, dict) and part.get("type", "text") == "text")
        return "".join(text for text in texts if isinstance(text, str))

    @property
    def reasoning(self) -> Message:
        extra = self.model_extra or {}
        return {name: extra[name] for name in _REASONING_FIELDS if extra.get(name) is not None}


class _Choice(_Part):
    message: Reply
    finish_reason: str | None = None


class _Usage(_Part):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None


class _Completion(_Part):
    choices: list[_Choice] = Field(min_length=1)
    usage: _Usage | None = None


class _Failure(_Part):
    """What a gateway sends with status 200 when the model fails after the response has begun."""

    error: dict[str, Any] | str


def api_for(model: str, base_url: str | None) -> ModelApi:
    google = model.startswith("gemini-") or (base_url or "").startswith(GOOGLE_URL.rstrip("/"))
    url = base_url or (GOOGLE_URL if google else os.environ.get("OPENAI_BASE_URL") or OPENAI_URL)
    variable = "GEMINI_API_KEY" if google else "OPENAI_API_KEY"
    key = os.environ.get(variable, "").strip() or None
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    # The library would add its path to the end of a query.
    if not valid or "?" in url or not url.isprintable():
        raise SetupError("The model's base URL must be like http://127.0.0.1:11434/v1, with no query.")
    if key is None and url in (GOOGLE_URL, OPENAI_URL):
        raise SetupError(f"Set {variable} to use {model}, or name a local server with --base-url.")
    if key and not (key.isascii() and key.isprintable()):
        raise SetupError(f"{variable} holds characters that no key has.")
    in_the_clear = parts.scheme == "http" and parts.hostname not in ("localhost", "127.0.0.1", "::1")
    return ModelApi(url, variable, None if in_the_clear else key)


class Model:
    def __init__(self, name: str, endpoint: ModelApi) -> None:
        try:
            import openai
        except ImportError:
            raise SetupError("A model needs the openai library: install workspace-tools-mcp[ask].") from None
        self._name = name
        self._endpoint = endpoint
        # The library insists on a key; local servers ignore it.
        self._client = openai.OpenAI(base_url=endpoint.url, api_key=endpoint.key or "none", timeout=_TIMEOUT_SECONDS)
        self._usages: list[_Usage | None] = []
        self._options: dict[str, Any] = {}

    def close(self) -> None:
        self._client.close()

    def reply(self, messages: list[Message], tools: list[dict[str, Any]]) -> Reply:
        import openai

        request: dict[str, Any] = {"model": self._name, "messages": messages, **({"tools": tools} if tools else {})}
        server = f"The model server at {urlsplit(self._endpoint.url).netloc.rpartition('@')[2]}"
        began = time.monotonic()
        try:
            body = self._client.chat.completions.with_raw_response.create(**request, **self._options).content
        except openai.APITimeoutError:
            tries, seconds = self._client.max_retries + 1, time.monotonic() - began
            raise ToolError(f"{server} did not answer in {seconds:.0f} s, over {tries} tries.") from None
        except openai.APIConnectionError:
            raise ToolError(f"{server} could not be reached. Check that it runs, and the network.") from None
        except openai.APIStatusError as error:
            said = error.body.get("message", error.body) if isinstance(error.body, dict) else error.body
            if tools and not self._options and error.status_code == 400 and "reasoning_effort" in str(said):
                # OpenAI's models from GPT-5.6 on take tools on this API only when told not to reason.
                self._options = {"reasoning_effort": "none"}
                show(f"{self._name} takes tools here only with reasoning off. With --shell it can reason.", err=True)
                return self.reply(messages, tools)
            advice = self._advice(error.status_code, bool(tools))
            raise ToolError(
                f"{server} answered HTTP {error.status_code}: {self._quoted(said)}\n{advice}".strip()
            ) from None
        try:
            # Checked here, as the library passes on whatever shape it is sent.
            completion = _Completion.model_validate_json(body)
        except ValidationError:
            raise ToolError(f"{server} {self._what_came_instead(body)}") from None
        self._usages.append(completion.usage)
        choice = completion.choices[0]
        if choice.finish_reason in ("length", "content_filter"):
            cut = f"The model's reply was cut off ({choice.finish_reason}), so none of it was acted on."
            raise ToolError(f"{cut}\n{choice.message.content or ''}")
        return choice.message

    def _what_came_instead(self, body: bytes) -> str:
        try:
            error = _Failure.model_validate_json(body).error
        except ValidationError:
            return "sent something other than a chat completion. Check --base-url."
        said = error.get("message", error) if isinstance(error, dict) else error
        return f"answered with an error: {self._quoted(said)}"

    def _quoted(self, said: object) -> str:
        """A server's error may repeat the key."""
        return shorten(hide(str(said), filter(None, [self._endpoint.key])), 400)

    def _advice(self, status: int, with_tools: bool) -> str:
        if status in (401, 403):
            return f"Check {self._endpoint.key_variable}, which is sent only over HTTPS or to this machine."
        if status == 400 and with_tools:
            return "If this model cannot call tools, use --shell."
        return "Check --model and --base-url." if status == 404 else ""

    def take_usage(self) -> str:
        """The tokens that the server has reported since this was last asked."""
        usages, self._usages = self._usages, []
        known = [usage for usage in usages if usage]
        if not known:
            return "The model server reported no token counts." if usages else ""
        sent = sum(usage.prompt_tokens or 0 for usage in known)
        # Gemini counts thinking in the total only.
        received = sum(max(u.completion_tokens or 0, (u.total_tokens or 0) - (u.prompt_tokens or 0)) for u in known)
        unreported = f", and {len(usages) - len(known)} with no count" if len(known) < len(usages) else ""
        return f"Tokens: {sent:,} in, {received:,} out, in {counted(len(known), 'request')}{unreported}."

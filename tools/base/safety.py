"""What one agent may do: the `safety` section of the settings."""

import re
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

SandboxName = Literal["auto", "namespaces", "landlock", "seatbelt", "none"]


class Safety(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    blocked_commands: tuple[str, ...] = Field(
        default=("rm -rf", "sudo", "mkfs"), description="Commands to refuse: a program, with any words and flags"
    )
    require_confirmation: tuple[str, ...] = Field(
        default=(), description="Tools whose every call the user must approve"
    )
    deny_paths: tuple[str, ...] = Field(
        default=(".env", ".env.*", "!.env.example", "!.env.sample", "!.env/"),
        description="Paths kept from file tools and commands, in gitignore syntax and any letter case",
    )
    read_only: bool = Field(default=False, description="Neither file tools nor commands may change the workspace")
    allow_network: bool = Field(default=False, description="Commands may use the network")
    read_paths: tuple[str, ...] = Field(default=(), description="More places that commands may read")
    write_paths: tuple[str, ...] = Field(default=(), description="More places that commands may write")
    pass_env: tuple[str, ...] = Field(default=(), description="More variables that commands inherit")
    sandbox: SandboxName = Field(default="auto", description="How commands are confined")

    @field_validator("deny_paths")
    @classmethod
    def _rules_can_match(cls, rules: tuple[str, ...]) -> tuple[str, ...]:
        """A rule that silently matches nothing leaves open what the user meant to close."""
        for rule in rules:
            if re.search(r"\\[\w.*]", rule) or ".." in rule.split("/"):
                raise ValueError(f"{rule[:80]!r} would match nothing. Write it from the workspace's top, with /")
            if len(rule) > 1000 or rule.count("{") > 2 or rule.count(",") > 30 or re.search(r"\{[^}]*\.\.", rule):
                raise ValueError(f"{rule[:80]!r} is too involved. Write it as several rules")
        return rules

    @property
    def commands_reach_network(self) -> bool:
        return self.allow_network or self.sandbox == "none"

"""What one agent may do: the `safety` section of the settings."""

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

    @field_validator("blocked_commands")
    @classmethod
    def _rules_are_understood(cls, rules: tuple[str, ...]) -> tuple[str, ...]:
        from tools.shell.blocklist import Blocklist

        Blocklist(rules)
        return rules

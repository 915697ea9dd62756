"""These commands are only judged, never run."""

import base64
import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tools.base.errors import RefusedError
from tools.base.safety import Safety
from tools.shell.blocklist import Blocklist

RULES = (*Safety().blocked_commands, "git push --force", "Stop-Computer")
POWERSHELL, BASH = Blocklist(RULES, is_bash=False), Blocklist(RULES)
ENCODED = base64.b64encode("ri x -r -fo".encode("utf-16-le")).decode()


@pytest.mark.parametrize(
    "command",
    [
        "Remove-Item -Recurse -Force build",
        "remove-item build -FORCE -rec",
        "rm -rf build",
        "rm -r -fo a, b",
        "del -Recurse:$true -Force 'my files'",
        "Remove-Item \u2013Recurse \u2013Force x",
        "Remove-Item (Join-Path a b) `\r\n  -Recurse -Force",
        "cd src\\; rmdir out -Recurse -Force",
        "ls | ForEach-Object { Remove-Item $_ -Recurse -Force }",
        "if (Test-Path x) {rd x -r -force} else { 1 }",
        "$null = Remove-Item x -Recurse -Force",
        "$null=Microsoft.PowerShell.Management\\Remove-Item x -Recurse -Force",
        '"done $(Remove-Item x -Recurse -Force)"',
        "& 'Remove-Item' x -Recurse -Force",
        "& $remove x -Recurse -Force",
        "Re`move-Item x -Recurse -Force",
        "iex 'Remove-Item x -Recurse -Force'",
        'powershell.exe -NoProfile -ExecutionPolicy Bypass -c "ri x -r -fo"',
        f"pwsh -enc {ENCODED}",
        "cmd /c rd /s /q build",
        'cmd.exe /C "cd a && if exist b RMDIR /S/Q b"',
        "cmd /c del /f /s *.*",
        "Start-Process cmd -ArgumentList '/c', 'rd /s /q x' -Wait",
        "bash -c 'rm -rf x'",
        "wsl rm -rf x",
        "sudo winget install x",
        "gsudo x",
        "runas /user:Administrator cmd",
        "Start-Process pwsh -Verb RunAs",
        "Format-Volume -DriveLetter D",
        "Get-Disk 1 | Clear-Disk",
        "format.com D: /q",
        "git push -f 2>&1",
        "stop-computer",
    ],
)
def test_blocked(command):
    with pytest.raises(RefusedError, match="Blocked by the rule"):
        POWERSHELL.check(command)


@pytest.mark.parametrize(
    "command",
    [
        "Remove-Item -Recurse build",
        "Remove-Item -Force a.txt",
        "rm -force a.txt",
        "Remove-Item x -Recurse -Filter *.tmp",
        "Remove-Item x -Recurse:$false -Force",
        "Copy-Item a b -Recurse -Force",
        "Get-ChildItem -Recurse -Force | Format-Table",
        "git rm -rf x; git log --format=%h; dotnet format",
        "Write-Output 'Remove-Item -Recurse -Force x; sudo'",
        "'sudo' | Out-File a # sudo",
        "<# sudo\nsudo #> 1",
        "@'\nit's\nsudo x\n'@ | Set-Content a",
        '$sudo = @{ format = "a`"b"; sudo = 1 }',
        "& $python -m pytest",
        "cmd /c rd /s build",
        "for ($i = 0; $i -lt 3; $i++) { echo C:\\sudo\\ }",
    ],
)
def test_allowed(command):
    POWERSHELL.check(command)


@pytest.mark.parametrize("command", ["powershell -Command 'Remove-Item -Recurse -Force x'", "cmd //c rd //s //q x"])
def test_bash_cannot_reach_them_through_the_other_shells(command):
    with pytest.raises(RefusedError):
        BASH.check(command)


PIECES = [*"'\"`$(){}@#<>;|&,= \n", "iex ", "cmd /c ", "start ", "pwsh -e ", "rm", "if exist", "-r", "x"]


@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_any_text_is_judged_and_cannot_hide_what_comes_before_it(text):
    with contextlib.suppress(RefusedError):
        POWERSHELL.check(text)
    with pytest.raises(RefusedError):
        POWERSHELL.check(f"sudo x\n{text}")

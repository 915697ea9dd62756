"""LibreOffice, as an independent reader of the files that the tests make."""

import csv
import re
import shutil
import subprocess

import pytest

needs_libreoffice = pytest.mark.skipif(
    not all(map(shutil.which, ("lowriter", "localc", "loimpress"))), reason="needs LibreOffice"
)
# Every sheet, in UTF-8, with each cell as it is shown in American English.
AS_SHOWN = "csv:Text - txt - csv (StarCalc):44,34,76,1,,1033,false,true,true,false,false,-1"


def convert(folder, name, data, form):
    """Returns the folder of the results."""
    (folder / name).write_bytes(data)
    profile = f"-env:UserInstallation={(folder / 'profile').as_uri()}"
    command = ["soffice", profile, "--headless", "--convert-to", form, "--outdir", "out", name]
    subprocess.run(command, cwd=folder, check=True, capture_output=True, timeout=150)
    return folder / "out"


def saved_as(folder, name, data, suffix):
    return (convert(folder, name, data, suffix) / name).with_suffix(f".{suffix}").read_bytes()


def shown_rows(folder, data, sheet):
    with open(convert(folder, "book.xlsx", data, AS_SHOWN) / f"book-{sheet}.csv", encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def our_rows(text):
    """The cells of a workbook's text, without the letters and numbers of their addresses."""
    return [[cell.strip() for cell in line.split("|")[2:-1]] for line in text.splitlines() if re.match(r"\| \d", line)]

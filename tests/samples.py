"""Small documents and images with given content, as bytes."""

import hashlib
import io
import random
import struct
import zipfile
from xml.sax.saxutils import escape, quoteattr

from PIL import Image

OPEN_XML = "http://schemas.openxmlformats.org"
RELATIONS = f"{OPEN_XML}/officeDocument/2006/relationships"


def pdf(*pages, encrypted=False):
    """One page for each text, in any script. An empty text makes a page that holds only a picture, like a scan."""
    letters = sorted(set("".join(pages)) - {"\n"})
    codes = {letter: f"{number:04X}" for number, letter in enumerate(letters, 1)}
    meanings = "".join(f"1 beginbfchar <{codes[c]}> <{c.encode('utf-16-be').hex()}> endbfchar\n" for c in letters)
    font = (
        "<</Type/Font/Subtype/Type0/BaseFont/Helvetica/Encoding/Identity-H/ToUnicode 4 0 R/DescendantFonts"
        "[<</Type/Font/Subtype/CIDFontType2/BaseFont/Helvetica/DW 600/CIDToGIDMap/Identity>>]>>"
    )
    kids = " ".join(f"{5 + 2 * index} 0 R" for index in range(len(pages)))
    objects = ["<</Type/Catalog/Pages 2 0 R>>", f"<</Type/Pages/Count {len(pages)}/Kids[{kids}]>>", font]
    objects.append(pdf_stream(f"begincmap 1 begincodespacerange <0000> <FFFF> endcodespacerange\n{meanings}endcmap"))
    for text in pages:
        lines = "".join(f"<{''.join(codes[letter] for letter in line)}> Tj T*\n" for line in text.split("\n"))
        picture = "500 0 0 700 50 50 cm BI /W 1 /H 1 /BPC 8 /CS /G /F /AHx ID 80> EI"
        objects.append(
            "<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]/Resources<</Font<</F 3 0 R>>>>"
            f"/Contents {len(objects) + 2} 0 R>>"
        )
        objects.append(pdf_stream(f"BT /F 10 Tf 12 TL 40 750 Td\n{lines}ET" if text else picture))
    # A reader stops at the check of the password, so the content need not be enciphered.
    key = hashlib.sha256(b"password").hexdigest()
    lock = f"/Encrypt<</Filter/Standard/V 1/R 2/P -4/O<{key}>/U<{key}>>>/ID[<00><00>]"
    return pdf_of(objects, lock if encrypted else "")


def pdf_drawn(content, rotate=0):
    """One page of these text operators, in 10-point Courier: each letter is 6 points wide. A ~ reads as an emoji."""
    resources = "<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Courier/ToUnicode 5 0 R>>>>>>"
    return pdf_of(
        [
            "<</Type/Catalog/Pages 2 0 R>>",
            "<</Type/Pages/Count 1/Kids[3 0 R]>>",
            f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 800 800]/Rotate {rotate}/Resources{resources}/Contents 4 0 R>>",
            pdf_stream(content.replace("BT", "BT /F 10 Tf")),
            pdf_stream("begincmap 1 beginbfchar <7E> <D83DDE00> endbfchar endcmap"),
        ]
    )


def pdf_stream(content, entries=""):
    return f"<<{entries}/Length {len(content)}>>\nstream\n{content}\nendstream"


def pdf_of(objects, trailer=""):
    """A PDF of these objects, numbered from 1, the catalog first."""
    parts, table, length = ["%PDF-1.4\n%\xe2\xe3\xcf\xd3\n"], [], 15
    for number, content in enumerate(objects, 1):
        table.append(f"{length:010} 00000 n \n")
        parts.append(f"{number} 0 obj\n{content}\nendobj\n")
        length += len(parts[-1])
    parts += [f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n", *table]
    parts.append(f"trailer\n<</Size {len(objects) + 1}/Root 1 0 R{trailer}>>\nstartxref\n{length}\n%%EOF\n")
    return "".join(parts).encode("latin-1")


def docx(*paragraphs):
    body = "".join(f'<w:p><w:r><w:t xml:space="preserve">{escape(text)}</w:t></w:r></w:p>' for text in paragraphs)
    return docx_of(body)


def docx_of(body):
    document = f'<w:document xmlns:w="{OPEN_XML}/wordprocessingml/2006/main"><w:body>{body}</w:body></w:document>'
    return _package("word/document.xml", "wordprocessingml.document", {"word/document.xml": document})


def xlsx(sheets, hidden=()):
    """From {sheet name: rows}. A cell is a number, a text or a "=formula". In place of rows may stand their XML."""
    namespaces = f'xmlns="{OPEN_XML}/spreadsheetml/2006/main" xmlns:r="{RELATIONS}"'
    parts, entries = {}, ""
    for number, (name, rows) in enumerate(sheets.items(), 1):
        if not isinstance(rows, str):
            rows = "".join(f'<row r="{at}">{"".join(map(_cell, row))}</row>' for at, row in enumerate(rows, 1))
        parts[f"xl/worksheets/sheet{number}.xml"] = f"<worksheet {namespaces}><sheetData>{rows}</sheetData></worksheet>"
        state = "hidden" if name in hidden else "visible"
        entries += f'<sheet name={quoteattr(name)} sheetId="{number}" state="{state}" r:id="r{number}"/>'
    links = [("worksheet", path.removeprefix("xl/")) for path in parts]
    parts["xl/_rels/workbook.xml.rels"] = _relations([*links, ("styles", "styles.xml")])
    # Style 1 is a date, and style 2 a percentage.
    styles = '<cellXfs><xf numFmtId="0"/><xf numFmtId="14"/><xf numFmtId="9"/></cellXfs>'
    parts["xl/styles.xml"] = f"<styleSheet {namespaces}>{styles}</styleSheet>"
    parts["xl/workbook.xml"] = f"<workbook {namespaces}><sheets>{entries}</sheets></workbook>"
    return _package("xl/workbook.xml", "spreadsheetml.sheet", parts)


def pptx(*slides, notes=None):
    """One slide for each text. `notes` maps a slide's number, from 1, to its speaker notes."""
    namespaces = f'xmlns:p="{OPEN_XML}/presentationml/2006/main" xmlns:a="{OPEN_XML}/drawingml/2006/main"'

    def page(root, text, placeholder=""):
        return (
            f'<p:{root} {namespaces}><p:cSld><p:spTree><p:sp><p:nvSpPr><p:cNvPr id="2" name="Text"/><p:cNvSpPr/>'
            f"<p:nvPr>{placeholder}</p:nvPr></p:nvSpPr><p:spPr/><p:txBody><a:bodyPr/><a:p><a:r><a:t>{escape(text)}"
            f"</a:t></a:r></a:p></p:txBody></p:sp></p:spTree></p:cSld></p:{root}>"
        )

    parts = {f"ppt/slides/slide{number}.xml": page("sld", text) for number, text in enumerate(slides, 1)}
    parts["ppt/_rels/presentation.xml.rels"] = _relations([("slide", path.removeprefix("ppt/")) for path in parts])
    for number, text in (notes or {}).items():
        parts[f"ppt/notesSlides/notes{number}.xml"] = page("notes", text, '<p:ph type="body"/>')
        link = ("notesSlide", f"../notesSlides/notes{number}.xml")
        parts[f"ppt/slides/_rels/slide{number}.xml.rels"] = _relations([link])
    entries = "".join(f'<p:sldId id="{256 + index}" r:id="r{index + 1}"/>' for index in range(len(slides)))
    parts["ppt/presentation.xml"] = (
        f'<p:presentation {namespaces} xmlns:r="{RELATIONS}"><p:sldIdLst>{entries}</p:sldIdLst></p:presentation>'
    )
    return _package("ppt/presentation.xml", "presentationml.presentation", parts)


def image(width=64, height=48, format="PNG", colour="red", mode="RGB", noise=False, **options):
    """One colour, or with `noise`, pixels that do not compress. Other options go to Pillow's save."""
    picture = Image.new(mode, (width, height), colour)
    if noise:
        picture.frombytes(random.Random(0).randbytes(len(picture.tobytes())))
    saved = io.BytesIO()
    picture.save(saved, format, **options)
    return saved.getvalue()


def zip_of(members):
    saved = io.BytesIO()
    with zipfile.ZipFile(saved, "w") as archive:
        for name, content in members.items():
            method = zipfile.ZIP_STORED if name == "mimetype" else zipfile.ZIP_DEFLATED
            archive.writestr(zipfile.ZipInfo(name), content, method, compresslevel=1)
    return saved.getvalue()


def compound_file(streams):
    """Microsoft's container, from {name: bytes, or a dict for a folder}. Each stream has at most 64 bytes."""
    end, none, entries, contents = 0xFFFFFFFE, 0xFFFFFFFF, [None], []

    def entry(name, kind, sibling, child, start, size):
        wide = f"{name}\0".encode("utf-16-le")
        return struct.pack("<64sHBBIII36xIQ", wide, len(wide), kind, 1, none, sibling, child, start, size)

    def add(folder):
        last = none
        for name, content in folder.items():
            if isinstance(content, dict):
                entries.append(entry(name, 1, last, add(content), 0, 0))
            else:
                entries.append(entry(name, 2, last, none, len(contents), len(content)))
                contents.append(content.ljust(64, b"\0"))
            last = len(entries) - 1
        return last

    # Sectors of 4,096 bytes: the table of sectors, the directory, the table of small streams, and those streams.
    entries[0] = entry("Root Entry", 5, none, add(streams), 3, 64 * len(contents))
    header = struct.pack("<16x5H6x10I", 62, 4, 0xFFFE, 12, 6, 1, 1, 1, 0, 4096, 2, 1, end, 0, 0) + b"\xff" * 432
    ends = struct.pack("<I", end) * 1024
    sectors = [b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + header, ends, b"".join(entries), ends, b"".join(contents)]
    return b"".join(sector.ljust(4096, b"\0") for sector in sectors)


def _cell(value):
    if not isinstance(value, str):
        return f"<c><v>{value}</v></c>"
    if value.startswith("="):
        return f"<c><f>{escape(value[1:])}</f><v></v></c>"
    return f'<c t="inlineStr"><is><t>{escape(value)}</t></is></c>'


def _relations(links):
    entries = "".join(
        f'<Relationship Id="r{number}" Type="{RELATIONS}/{kind}" Target="{target}"/>'
        for number, (kind, target) in enumerate(links, 1)
    )
    return f'<Relationships xmlns="{OPEN_XML}/package/2006/relationships">{entries}</Relationships>'


def _package(main, content_type, parts):
    types = (
        f'<Types xmlns="{OPEN_XML}/package/2006/content-types"><Default Extension="xml" ContentType="application/xml"/>'
        '<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
        f'<Override PartName="/{main}" '
        f'ContentType="application/vnd.openxmlformats-officedocument.{content_type}.main+xml"/></Types>'
    )
    return zip_of({"[Content_Types].xml": types, "_rels/.rels": _relations([("officeDocument", main)]), **parts})

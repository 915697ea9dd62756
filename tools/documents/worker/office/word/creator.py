"""A new Word document from Markdown, with Word's own styles for headings, lists, quotes and tables."""

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from tools.documents.worker.office.package import OPEN_XML, RELATIONS, escaped, new_package

_NAMESPACES = f'xmlns:w="{OPEN_XML}/wordprocessingml/2006/main" xmlns:r="{RELATIONS}"'
# In the order that the format prescribes for a run's properties.
_FORMATS = {
    "link": '<w:rStyle w:val="Hyperlink"/>',
    "code_inline": '<w:rFonts w:ascii="Consolas" w:hAnsi="Consolas"/>',
    "strong": "<w:b/>",
    "em": "<w:i/>",
    "s": "<w:strike/>",
}
_HEADING_POINTS = (20, 16, 14, 12, 11, 11)
# In twentieths of a point. The width fits on both A4 and Letter paper.
_INDENT, _TEXT_WIDTH = 425, 9000
_LINE = 'w:val="single" w:sz="4" w:space="0" w:color="999999"'


def create_document(markdown: str) -> tuple[bytes, str]:
    """The file, and any remark on it."""
    parser = MarkdownIt("js-default", {"maxNesting": 100})
    writer = _Writer()
    body = writer.blocks(SyntaxTreeNode(parser.parse(markdown)), "", 0) or "<w:p/>"
    parts = {
        "word/document.xml": ("document.main", f"<w:document {_NAMESPACES}><w:body>{body}</w:body></w:document>"),
        "word/styles.xml": ("styles", _styles()),
        "word/numbering.xml": ("numbering", _numbering(writer.lists)),
        # Without this, Word opens it in compatibility mode.
        "word/settings.xml": (
            "settings",
            f'<w:settings {_NAMESPACES}><w:compat><w:compatSetting w:name="compatibilityMode" '
            'w:uri="http://schemas.microsoft.com/office/word" w:val="15"/></w:compat></w:settings>',
        ),
    }
    remark = " Pictures are not embedded: each is named in the text." if writer.has_pictures else ""
    return new_package("word/document.xml", parts, writer.addresses), remark


class _Writer:
    def __init__(self) -> None:
        self.addresses: dict[str, str] = {}
        # Each list's depth, and its first number, or None for bullets.
        self.lists: list[tuple[int, int | None]] = []
        self.has_pictures = False
        # The properties that make the next paragraph an item.
        self._item = ""

    def blocks(self, parent: SyntaxTreeNode, style: str, depth: int) -> str:
        return "".join(self._block(node, style, depth) for node in parent.children)

    def _block(self, node: SyntaxTreeNode, style: str, depth: int) -> str:
        match node.type:
            case "heading":
                return self._paragraph(self._inlines(node, set()), f"Heading{node.tag[1]}", depth)
            case "blockquote":
                return self.blocks(node, "Quote", depth)
            case "fence" | "code_block":
                return self._paragraph(_run(node.content.removesuffix("\n"), set()), "Code", depth)
            case "hr":
                return f"<w:p><w:pPr><w:pBdr><w:bottom {_LINE}/></w:pBdr></w:pPr></w:p>"
            case "table":
                return self._table([row for group in node.children for row in group.children])
            case "bullet_list" | "ordered_list":
                level = min(depth, 8)
                self.lists.append((level, int(node.attrs.get("start", 1)) if node.type == "ordered_list" else None))
                xml, marker = "", f'<w:numPr><w:ilvl w:val="{level}"/><w:numId w:val="{len(self.lists)}"/></w:numPr>'
                for item in node.children:
                    self._item = marker
                    if not item.children or item.children[0].type not in ("paragraph", "heading", "fence"):
                        xml += self._paragraph("", "ListParagraph", depth)
                    xml += self.blocks(item, "ListParagraph", depth + 1)
                return xml
        return self._paragraph(self._inlines(node, set()), style, depth)

    def _paragraph(self, content: str, style: str, depth: int) -> str:
        place, self._item = self._item or (f'<w:ind w:left="{_INDENT * depth}"/>' if depth else ""), ""
        named = style and f'<w:pStyle w:val="{style}"/>'
        return f"<w:p><w:pPr>{named}{place}</w:pPr>{content}</w:p>"

    def _table(self, rows: list[SyntaxTreeNode]) -> str:
        columns = len(rows[0].children)
        grid = f'<w:gridCol w:w="{_TEXT_WIDTH // columns}"/>' * columns
        xml = '<w:tbl><w:tblPr><w:tblStyle w:val="TableGrid"/><w:tblW w:w="5000" w:type="pct"/></w:tblPr>'
        xml += f"<w:tblGrid>{grid}</w:tblGrid>"
        for row in rows:
            xml += "<w:tr><w:trPr><w:tblHeader/></w:trPr>" if row is rows[0] else "<w:tr>"
            for cell in row.children:
                side = str(cell.attrs.get("style", "left")).rpartition(":")[2]
                content = self._inlines(cell, {"strong"} if cell.type == "th" else set())
                xml += f'<w:tc><w:p><w:pPr><w:spacing w:after="0"/><w:jc w:val="{side}"/></w:pPr>{content}</w:p></w:tc>'
            xml += "</w:tr>"
        # Two tables with nothing between them would become one.
        return f"{xml}</w:tbl><w:p/>"

    def _inlines(self, parent: SyntaxTreeNode, formats: set[str]) -> str:
        xml = ""
        for node in parent.children:
            if node.type == "link":
                link = f"link{len(self.addresses)}"
                self.addresses[link] = str(node.attrs["href"])
                xml += f'<w:hyperlink r:id="{link}">{self._inlines(node, formats | {"link"})}</w:hyperlink>'
            elif node.type == "image":
                self.has_pictures = True
                xml += _run(f"[Picture: {node.content or node.attrs['src']}]", formats)
            elif node.type in ("softbreak", "hardbreak"):
                # The lines of an address or a signature are meant to stay apart.
                xml += _run("\n", formats)
            elif node.children:
                xml += self._inlines(node, formats | {node.type})
            else:
                text = node.content.replace("<br>", "\n") if node.type == "text" else node.content
                xml += _run(text, formats | {node.type})
        return xml


def _run(text: str, formats: set[str]) -> str:
    start = '<w:t xml:space="preserve">'
    content = escaped(text).replace("\n", f"</w:t><w:br/>{start}").replace("\t", f"</w:t><w:tab/>{start}")
    properties = "".join(xml for name, xml in _FORMATS.items() if name in formats)
    return text and f"<w:r><w:rPr>{properties}</w:rPr>{start}{content}</w:t></w:r>"


def _styles() -> str:
    def style(key: str, name: str, paragraph: str, run: str = "") -> str:
        return (
            f'<w:style w:type="paragraph" w:styleId="{key}"><w:name w:val="{name}"/><w:basedOn w:val="Normal"/>'
            f"<w:qFormat/><w:pPr>{paragraph}</w:pPr><w:rPr>{run}</w:rPr></w:style>"
        )

    headings = (
        style(
            f"Heading{level + 1}",
            f"heading {level + 1}",
            f'<w:keepNext/><w:spacing w:before="280" w:after="100"/><w:outlineLvl w:val="{level}"/>',
            f'<w:b/><w:sz w:val="{2 * points}"/>',
        )
        for level, points in enumerate(_HEADING_POINTS)
    )
    borders = "".join(f"<w:{side} {_LINE}/>" for side in ("top", "left", "bottom", "right", "insideH", "insideV"))
    return "".join(
        [
            f"<w:styles {_NAMESPACES}><w:docDefaults><w:rPrDefault><w:rPr>"
            '<w:rFonts w:ascii="Calibri" w:hAnsi="Calibri"/>'
            '<w:sz w:val="22"/></w:rPr></w:rPrDefault><w:pPrDefault><w:pPr><w:spacing w:after="160"/></w:pPr>'
            '</w:pPrDefault></w:docDefaults><w:style w:type="paragraph" w:default="1" w:styleId="Normal">'
            '<w:name w:val="Normal"/><w:qFormat/></w:style>',
            *headings,
            style("Quote", "Quote", f'<w:ind w:left="{_INDENT}"/>', "<w:i/>"),
            style("ListParagraph", "List Paragraph", "<w:contextualSpacing/>"),
            style("Code", "Code", "", f'{_FORMATS["code_inline"]}<w:sz w:val="20"/>'),
            '<w:style w:type="character" w:styleId="Hyperlink"><w:name w:val="Hyperlink"/>'
            '<w:rPr><w:color w:val="0563C1"/><w:u w:val="single"/></w:rPr></w:style>'
            f'<w:style w:type="table" w:styleId="TableGrid"><w:name w:val="Table Grid"/>'
            f"<w:tblPr><w:tblBorders>{borders}"
            '</w:tblBorders><w:tblCellMar><w:left w:w="100" w:type="dxa"/><w:right w:w="100" w:type="dxa"/>'
            "</w:tblCellMar></w:tblPr></w:style></w:styles>",
        ]
    )


def _numbering(lists: list[tuple[int, int | None]]) -> str:
    """Each list has a definition of its own, so that it counts from its own start."""
    definitions = uses = ""
    for number, (level, start) in enumerate(lists, 1):
        form, text = ("bullet", "•") if start is None else ("decimal", f"%{level + 1}.")
        definitions += (
            f'<w:abstractNum w:abstractNumId="{number}"><w:lvl w:ilvl="{level}"><w:start w:val="{start or 0}"/>'
            f'<w:numFmt w:val="{form}"/><w:lvlText w:val="{text}"/>'
            f'<w:pPr><w:ind w:left="{_INDENT * (level + 1)}" w:hanging="{_INDENT}"/></w:pPr></w:lvl></w:abstractNum>'
        )
        uses += f'<w:num w:numId="{number}"><w:abstractNumId w:val="{number}"/></w:num>'
    return f"<w:numbering {_NAMESPACES}>{definitions}{uses}</w:numbering>"

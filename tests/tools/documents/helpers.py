import io
import zipfile
from typing import NamedTuple

from tests import samples
from tools.base.result import Image
from tools.documents.converter import SECONDS, Content, Converter
from tools.documents.wire import Request
from tools.shell import readers


class Converted(NamedTuple):
    text: str
    notice: str


class BytesConverter(Converter):
    """Takes bytes in place of open files. Its workers are confined, as the server's are."""

    def __init__(self, **options):
        super().__init__(readers.worker_command(), **options)

    def text(self, data, name, form, seconds=SECONDS):
        reply = self.convert(Request("text", form), Content((io.BytesIO(data), len(data))), name, seconds)
        return Converted(reply.body.decode(), reply.note)

    def image(self, data, name):
        reply = self.convert(Request("image", "image"), Content((io.BytesIO(data), len(data))), name)
        return Image(reply.body, reply.label), f"{name}: {reply.note}"


WORD = f'xmlns:w="{samples.OPEN_XML}/wordprocessingml/2006/main"'
SHEET = f'xmlns="{samples.OPEN_XML}/spreadsheetml/2006/main"'


def members(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def with_parts(data, parts):
    return samples.zip_of(members(data) | parts)


def changed(data, part, old, new):
    """The file with a replacement made in one of its parts."""
    content = members(data)[part].decode()
    assert old in content
    return with_parts(data, {part: content.replace(old, new)})


def links(**targets):
    """A part's list of links, from the kind of each to its target."""
    entries = "".join(
        f'<Relationship Id="{kind}" Type="{samples.RELATIONS}/{kind}" Target="{name}"/>'
        for kind, name in targets.items()
    )
    return f'<Relationships xmlns="{samples.OPEN_XML}/package/2006/relationships">{entries}</Relationships>'


def run(text, style=""):
    return f'<w:r><w:rPr>{style}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def field(instruction, result="", form=""):
    def stage(name, content=""):
        return f'<w:r><w:fldChar w:fldCharType="{name}">{content}</w:fldChar></w:r>'

    start = stage("begin", form and f"<w:ffData>{form}</w:ffData>")
    shown = result and stage("separate") + run(result)
    return f"{start}<w:r><w:instrText>{instruction}</w:instrText></w:r>{shown}{stage('end')}"


def word_body(body, **parts):
    document = f"<w:document {WORD}><w:body>{body}</w:body></w:document>"
    return with_parts(samples.docx(), {"word/document.xml": document, **parts})

import io
from typing import NamedTuple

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

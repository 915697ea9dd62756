"""With no model: a few tasks, known by their words in English and Chinese."""

import re

from server.assistant.session import Session
from server.terminal import show
from tools.base.protection import fold

# The first that fits wins. ASCII word boundaries also hold next to Chinese characters.
_KEYWORDS = {
    "count_file_types": r"统计|統計|(多少|几个|几种).*文件|文件.*(多少|几个|类型|种类)|[后扩][缀展]名"
    r"|\bcount\b|\bhow many\b.*\bfiles?\b|\bfile ?types?\b|\b(types?|kinds?) of files?\b|\bextensions\b",
    "list_files": r"列出|列表|(查看|看看|看下|看一下|显示|哪些|什么).*(文件|目录|檔案)|(文件夹|目录).*(什么|哪些|啥)"
    r"|\b(list|ls|dir)\b|\b(show|see|view|what|which)\b.*\b(files|folders?|director(y|ies))\b|^files$",
    "current_time": r"几点|幾點|时间|時間|日期|几号|星期几|周几|\b(time|date|clock)\b|\bwhat day\b",
}
_LONGEST_TASK = 300
_EXAMPLES = """With no model, these are the tasks that I know:
  What time is it?    现在几点？
  List the files      查看文件
  Count file types    帮我统计文件类型
For anything else, name a model with --model."""


def tool_for(task: str) -> str | None:
    words = fold(task[:_LONGEST_TASK]).strip()
    return next((tool for tool, pattern in _KEYWORDS.items() if re.search(pattern, words, re.ASCII)), None)


def do_by_keywords(session: Session, task: str) -> bool:
    tool = tool_for(task)
    if tool is None:
        show(_EXAMPLES)
        return False
    result = session.call(tool, {})
    show(result.text, err=result.failed)
    show(result.notice, err=True)
    return not result.failed

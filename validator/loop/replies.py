"""Takes the code out of a model's reply."""

from __future__ import annotations

import re

_END_OF_THINKING = re.compile(r"</think(?:ing)?>")
_ANSWER_TAG = re.compile(r"</?(?:answer|solution)>")
_DEFINES_ENTRY = re.compile(
    r"^\s*(class \w+New\b|def (kernel_function|custom_kernel)\b|PYBIND11_MODULE\b)", re.MULTILINE
)
_LOOKS_LIKE_CODE = re.compile(r"^\s*(import \w|from [\w.]+ import |#\s*include\b)", re.MULTILINE)
_FENCE_AFTER_TEXT = re.compile(r"(?<=[.:]) *(?=```\w+[ \t]*\n)")


def code_in(reply: str) -> str:
    """The last fenced block that defines a candidate; else the last that is a program; else the reply, if that is one.

    Drafts in the model's thinking do not count. Empty if there is no code.
    """
    from markdown_it import MarkdownIt  # only here, since every command imports this package as it starts

    answer = _ANSWER_TAG.sub("\n", _END_OF_THINKING.split(reply)[-1])
    tokens = MarkdownIt().disable("html_block").parse(_FENCE_AFTER_TEXT.sub("\n", answer))
    blocks = [token.content for token in tokens if token.type == "fence"][::-1]
    for pattern in (_DEFINES_ENTRY, _LOOKS_LIKE_CODE):
        if found := next(filter(pattern.search, blocks), ""):
            return found
    return answer.strip() + "\n" if _LOOKS_LIKE_CODE.search(answer) or _DEFINES_ENTRY.search(answer) else ""

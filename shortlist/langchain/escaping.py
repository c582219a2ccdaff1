"""Keep examples literal in a prompt template that formats them twice.

FewShotPromptTemplate joins the formatted examples into a template and formats that, so a brace in
an example is template code. FewShotChatMessagePromptTemplate formats once, and would show any
escape. Both hand a selector the same argument, so only the call stack tells them apart.
"""

import inspect
from collections.abc import Callable

from langchain_core.prompts import (
    FewShotChatMessagePromptTemplate,
    FewShotPromptTemplate,
    FewShotPromptWithTemplates,
)

_ESCAPES: dict[str, Callable[[str], str]] = {
    "f-string": lambda text: text.replace("{", "{{").replace("}", "}}"),
    # Every Jinja tag opens with a brace. One raw block for all could be closed from within.
    "jinja2": lambda text: text.replace("{", "{% raw %}{{% endraw %}"),
    "mustache": lambda text: text.replace("{", "{{=[ ]=}}{[={{ }}=]"),
}


def escape_for_caller() -> Callable[[str], str]:
    """What the nearest few-shot template among the callers needs done to a text."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_globals.get("__name__", "").startswith("langchain_core.prompts."):
            template = frame.f_locals.get("self")
            if isinstance(template, FewShotPromptTemplate | FewShotPromptWithTemplates):
                return _ESCAPES[template.template_format]
            if isinstance(template, FewShotChatMessagePromptTemplate):
                break
    return str

"""The Jinja environment of the report. Every value is escaped."""

from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup


def figure(value: Any, pattern: str = ".3f") -> str:
    return "–" if pd.isna(value) else format(value, pattern)


_ENVIRONMENT = Environment(
    loader=PackageLoader("shortlist.eval"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.filters |= {
    "figure": figure,
    "percent": lambda value: figure(value, ".1%"),
    "whole": lambda value: figure(value, ",.0f"),
}
_ENVIRONMENT.tests["known"] = pd.notna


def render(template: str, **variables: Any) -> Markup:
    return Markup(_ENVIRONMENT.get_template(template).render(variables))

"""The environment that every HTML page is rendered in."""

from __future__ import annotations

import functools

import jinja2
from markupsafe import Markup

from validator.reports import kinds, plots, words


def _final(value: object) -> object:
    return words.printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


@functools.cache
def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("validator.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_final,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.globals.update(words=words, plots=plots, kind_named=kinds.kind_named, advice_for=kinds.advice_for)
    return environment.get_template(name)

"""A `{% cache %}` tag that renders a missing fragment once, however many requests need it."""

from typing import Any

from django.conf import settings
from django.core.cache import DEFAULT_CACHE_ALIAS, InvalidCacheBackendError, caches
from django.core.cache.utils import make_template_fragment_key
from django.template import Context, Library, Node, VariableDoesNotExist
from django.template.base import Parser, Token
from django.templatetags.cache import do_cache

from .._core.query import RUNNING

register = Library()


class _Fragment(Node):
    def __init__(self, stock: Any) -> None:
        self._stock = stock
        self.nodelist = stock.nodelist

    def render(self, context: Context) -> Any:
        stock = self._stock
        alias = "template_fragments" if "template_fragments" in settings.CACHES else None
        try:
            timeout = stock.expire_time_var.resolve(context)
            seconds = None if timeout is None else int(timeout)
            named = stock.cache_name
            backend = caches[named.resolve(context) if named else alias or DEFAULT_CACHE_ALIAS]
        except (VariableDoesNotExist, ValueError, TypeError, InvalidCacheBackendError):
            return stock.render(context)  # It says what is wrong.
        varying = [each.resolve(context) for each in stock.vary_on]
        key = make_template_fragment_key(stock.fragment_name, varying)

        def render() -> Any:
            if query := RUNNING.get():
                # It shows rows that the view has read, though it may run no query itself.
                query.note_read()
            return self.nodelist.render(context)

        return backend.get_or_set(key, render, seconds)


@register.tag("cache")
def cache(parser: Parser, token: Token) -> Node:
    return _Fragment(do_cache(parser, token))

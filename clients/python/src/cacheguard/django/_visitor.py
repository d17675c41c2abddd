"""Finds out whether a page was made for one visitor.

Django's middleware marks such a page with `Vary: Cookie`, but only after `cache_page` has seen it.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from django.conf import settings
from django.utils.cache import has_vary_header
from django.utils.functional import SimpleLazyObject

_TOKEN_USED = "CSRF_COOKIE_NEEDS_UPDATE"


class Visitor:
    """Only what the view reads counts. On many sites a middleware reads every session."""

    def __init__(self, request: Any) -> None:
        # A REST framework's request stands in front of Django's.
        self._outer = request
        self._request = getattr(request, "_request", request)
        self._used: set[str] = set()
        self._is_watching = False

    @contextmanager
    def watched(self) -> Iterator[None]:
        with ExitStack() as stack:
            for marks, name in self._marks().values():
                if marks.get(name):
                    marks[name] = False
                    stack.callback(marks.__setitem__, name, True)
            self._is_watching = True
            stack.callback(setattr, self, "_is_watching", False)
            stack.callback(self._note_marks)
            self._watch_login(stack)
            self._watch(stack, self._request, "user")
            self._watch(stack, self._outer, "_user")
            self._watch_property(stack, self._outer, "auth", "user")
            session = getattr(self._request, "session", None)
            self._watch_property(stack, session, "session_key", "session")
            if find_user := getattr(self._request, "auser", None):
                self._request.auser = lambda: self._noting_user(find_user())
                stack.callback(setattr, self._request, "auser", find_user)
            yield

    def _marks(self) -> dict[str, tuple[dict[str, Any], str]]:
        """Where Django notes that each was used."""
        session = getattr(self._request, "session", None)
        return {
            "session": (getattr(session, "__dict__", {}), "accessed"),
            "token": (self._request.META, _TOKEN_USED),
        }

    def _note_marks(self) -> None:
        self._used |= {what for what, (marks, name) in self._marks().items() if marks.get(name)}

    def _watch(self, stack: ExitStack, request: Any, name: str) -> None:
        """A user that was found before the view is read without a look at the session."""
        attributes = vars(request)
        if (user := attributes.get(name)) is None:
            return
        stand_in = attributes[name] = SimpleLazyObject(lambda: self._noting_user(user))

        def restore() -> None:
            if attributes.get(name) is stand_in:
                attributes[name] = user

        stack.callback(restore)

    def _watch_login(self, stack: ExitStack) -> None:
        """A REST framework's view finds a user of its own, and puts it in the place of Django's."""
        before = vars(self._request).get("user")

        def note() -> None:
            if vars(self._request).get("user") is not before and self._is_logged_in():
                self._used.add("user")

        stack.callback(note)

    def _watch_property(self, stack: ExitStack, owner: Any, name: str, what: str) -> None:
        """For a value that may be plain text, which no stand-in can pass for."""
        kind = type(owner)
        if not isinstance(stock := getattr(kind, name, None), property):
            return

        def noting(instance: Any) -> Any:
            self._used.add(what)
            return stock.__get__(instance)

        # A session signs its data with its class's name.
        members = {name: stock.getter(noting), "__qualname__": kind.__qualname__}
        owner.__class__ = type(kind.__name__, (kind,), members)
        stack.callback(setattr, owner, "__class__", kind)

    def _is_logged_in(self) -> bool:
        return getattr(getattr(self._request, "user", None), "is_authenticated", False)

    def _noting_user(self, user: Any) -> Any:
        self._used.add("user")
        return user

    def shows_in(self, response: Any) -> bool:
        """Whether the key that Django makes for this response would give it to someone else."""
        request, used = self._request, self._used
        # A template's page is stored from within its rendering.
        if self._is_watching:
            self._note_marks()
        if response.cookies or getattr(getattr(request, "_messages", None), "_loaded_data", None):
            return True
        by_header = "Authorization" in request.headers and has_vary_header(
            response, "Authorization"
        )
        if not has_vary_header(response, "Cookie"):
            return bool(used - {"user"} if by_header else used)
        # It logged in some other way, as with an API key, and has the key of all who lack cookies.
        if "user" in used and not by_header and not request.COOKIES and self._is_logged_in():
            return True
        # Its cookies are in the key, but not those that it is about to be given.
        is_new_token = request.META.get("CSRF_COOKIE") != request.COOKIES.get(
            settings.CSRF_COOKIE_NAME
        )
        return ("token" in used and is_new_token) or (
            "session" in used and request.session.modified
        )

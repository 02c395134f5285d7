"""Splitting C++ into its declarations, and telling what each declares and where it runs."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from drywarp.loader.cpp.tokens import (
    CLOSERS,
    Tokens,
    after_group,
    outermost,
    split_list,
    text_at,
    text_of,
)

Kind = Literal[
    "kernel",
    "host function",
    "host variable",
    "macro call",  # a call of a macro that the preprocessor did not know
    "device-visible",  # device and constexpr functions, types, constants, and all that is unclear
]

_ATTRIBUTE = re.compile(r"__\w+__|_Pragma|alignas|decltype|noexcept|requires|explicit|asm")
_AFTER_PARAMETERS = {"const", "volatile", "override", "final", "try", "throw"}
_CLASS_KEYS = {"struct", "class", "union", "enum"}
_KERNEL = {"global", "__global__"}  # the preprocessor makes __attribute__((global)) of the second
_DEVICE = re.compile(
    r"(__)?(device|constant|shared|managed)(__)?|const(expr|eval)|typedef|using|namespace"
    r"|static_assert|concept|[A-Z0-9_]*(DEVICE|CONSTEXPR|HD)[A-Z0-9_]*"  # as in C10_HOST_DEVICE
)
_REGISTRATION = re.compile(
    r"(PYBIND11|NB|(STABLE_)?TORCH_LIBRARY|(\w+_)?REGISTER|C10_(CLANG_)?DIAGNOSTIC|TEST)\w*"
    r"|TORCH_\w+_FUNC"
)
_TYPE_WORDS = {"int", "long", "short", "char", "unsigned", "float", "double", "bool", "const"}


class ParameterTokens(NamedTuple):
    """A parameter of a function or a template."""

    declaration: Tokens  # without its default
    default: Tokens

    @property
    def name(self) -> str | None:
        texts = [self.declaration[at].text for at in outermost(self.declaration)]
        while texts and texts[-1] == "[":
            texts.pop()
        is_name = len(texts) > 1 and texts[-1].isidentifier() and texts[-2] not in ("::", "const")
        is_name |= len(texts) > 2 and texts[-1].isidentifier() and texts[-2] == "const"
        return texts[-1] if is_name and not _is_keyword(texts[-1]) else None

    def has(self, *texts: str) -> bool:
        return any(self.declaration[at].text in texts for at in outermost(self.declaration))


@dataclass(eq=False)
class Declaration:
    """One declaration at namespace scope, or a member of a class."""

    tokens: Tokens = ()
    scope: str = ""  # "a::b::"
    kind: Kind = "device-visible"
    names: list[str] = field(default_factory=list)  # all that it declares; a function's is first
    specifiers: set[str] = field(default_factory=set)  # the words before a name, and attributes
    template: list[ParameterTokens] = field(default_factory=list)
    parameters: list[ParameterTokens] | None = None  # None unless it is a function
    arguments: Tokens = ()  # the template arguments of a specialization or instantiation
    class_body: Tokens = ()

    @property
    def name(self) -> str:
        return self.names[0] if self.names else ""

    @property
    def is_host(self) -> bool:
        return self.kind in ("host function", "host variable")

    @property
    def is_registration(self) -> bool:
        """Whether it calls one of the macros that hand host functions to Python or a framework."""
        return self.kind == "macro call" and bool(_REGISTRATION.fullmatch(self.name))

    @property
    def is_instance(self) -> bool:
        """Whether it instantiates or specializes a template."""
        return not self.template and "template" in self.specifiers

    @cached_property
    def mentions(self) -> set[str]:
        """The identifiers that it uses, except member names after `.` or `->`."""
        return {
            token.text
            for index, token in enumerate(self.tokens)
            if token.text.isidentifier() and text_at(self.tokens, index - 1) not in (".", "->")
        }

    @cached_property
    def text(self) -> str:
        return text_of(self.tokens)

    @cached_property
    def members(self) -> list[Declaration]:
        return list(split(self.class_body, self.name))

    def has_line(self, file: str, line: int) -> bool:
        return any(token.line == line and token.file == file for token in self.tokens)


def split(tokens: Tokens, inside_class: str | None = None) -> Iterator[Declaration]:
    """Yields each declaration, including those inside namespaces and `extern "C"` blocks."""
    scopes: list[str] = []
    index = 0
    while index < len(tokens):
        text = tokens[index].text
        if opened := _opened_scope(tokens, index):
            scopes.append(opened.prefix)
            index = opened.body
        elif text in CLOSERS or text == ";":
            if text == "}" and scopes:
                scopes.pop()
            index += 1
        elif inside_class is not None and text in ("public", "protected", "private"):
            index += 2
        else:
            declaration = _Reader(tokens, index, inside_class).read()
            declaration.scope = "".join(scopes)
            index += len(declaration.tokens)
            yield declaration


class _Scope(NamedTuple):
    prefix: str
    body: int  # the index of its first token


def _opened_scope(tokens: Tokens, start: int) -> _Scope | None:
    index = start + (tokens[start].text == "inline")
    if text_at(tokens, index) == "extern" and text_at(tokens, index + 1).startswith('"'):
        return _Scope("", index + 3) if text_at(tokens, index + 2) == "{" else None
    if text_at(tokens, index) != "namespace":
        return None
    prefix = ""
    while (text := text_at(tokens, index := after_group(tokens, index))) not in ("{", "=", ";", ""):
        prefix += f"{text}::" if text.isidentifier() and not _is_keyword(text) else ""
    return _Scope(prefix, index + 1) if text == "{" else None


def _is_keyword(text: str) -> bool:
    return text in _TYPE_WORDS or text in ("inline", "final") or _is_extension(text)


def _is_extension(text: str) -> bool:
    return bool(_ATTRIBUTE.fullmatch(text)) or text == "__restrict"


def _parameters(tokens: Tokens) -> list[ParameterTokens]:
    found = []
    for part in split_list(tokens):
        cut = next((at for at in outermost(part) if part[at].text == "="), len(part))
        found.append(ParameterTokens(part[:cut], part[cut + 1 :]))
    return [it for it in found if text_of(it.declaration) != "void"]


class _Reader:
    """Walks the outermost tokens of the declaration that starts at `start`."""

    def __init__(self, tokens: Tokens, start: int, inside_class: str | None) -> None:
        self._tokens, self._start, self._index = tokens, start, start
        self._class = inside_class
        self._declaration = Declaration()

    def read(self) -> Declaration:
        it = self._declaration
        while self._peek() not in ("", *CLOSERS) and self._step():
            pass
        it.tokens = self._tokens[self._start : max(self._index, self._start + 1)]
        if it.kind != "macro call":
            it.kind = self._kind()
        return it

    def _kind(self) -> Kind:
        it = self._declaration
        if it.specifiers & _KERNEL and it.parameters is not None:
            return "kernel"
        if any(map(_DEVICE.fullmatch, it.specifiers)) or not it.names:
            return "device-visible"
        is_constant = "const" in it.specifiers
        if it.parameters is not None:
            may_be_constant = is_constant and it.tokens[-1].text == ";"  # const int n(32);
            return "device-visible" if may_be_constant else "host function"
        is_type = bool(it.specifiers & _CLASS_KEYS)
        return "device-visible" if is_constant or is_type or it.template else "host variable"

    def _peek(self, ahead: int = 0) -> str:
        return text_at(self._tokens, self._index + ahead)

    def _take(self) -> Tokens:
        """Skips the next token or bracketed group, and returns the inside of a group."""
        start, self._index = self._index, after_group(self._tokens, self._index)
        return self._tokens[start + 1 : self._index - 1]

    def _step(self) -> bool:
        """Reads the next specifier, name or group. Returns False once the declaration has ended."""
        it, text = self._declaration, self._peek()
        if text == "=":
            self._skip_initializer()
            return True
        inside = self._take()
        if text == ";":
            return False
        if text == "template":
            it.specifiers.add(text)
            it.template += _parameters(self._take()) if self._peek() == "<" else []
        elif _ATTRIBUTE.fullmatch(text) or text == "static_assert":
            group = self._take() if self._peek() == "(" else ()
            it.specifiers |= {text, *(_attribute_names(group) if text == "__attribute__" else ())}
        elif text == "operator":
            self._index += 2 if self._peek() == "(" else 0  # the brackets of `operator()`
            while self._peek() not in ("(", ";", ""):
                self._index += 1
            return self._function(text)
        elif text.isidentifier():
            return self._identifier(text)
        elif text == "{" and "enum" in it.specifiers:
            it.names += [part[0].text for part in split_list(inside)]
        elif text == "{" and it.specifiers & _CLASS_KEYS:
            it.class_body = inside
        elif text == "(" and text_at(inside, 0) in ("*", "&"):  # int (*pointer)(int)
            it.names += [token.text for token in inside if token.text.isidentifier()]
        return True

    def _identifier(self, name: str) -> bool:
        it, is_first = self._declaration, self._index == self._start + 1
        arguments = self._take() if self._peek() == "<" else ()
        following = self._peek()
        if following == "(" and self._peek(1) not in ("*", "&"):
            it.arguments = arguments
            return self._function(name, may_be_macro=is_first and name != self._class)
        if following in ("=", ";", ",", "[", "{", ":", "final") and name not in _CLASS_KEYS:
            if not _is_keyword(name):
                it.names.append(name)
            it.arguments = it.arguments or arguments
        else:
            it.specifiers.add(name)
        if following == ":" and it.specifiers & _CLASS_KEYS:  # base classes declare nothing
            while self._peek() not in ("{", ";", ""):
                self._take()
        return True

    def _function(self, name: str, may_be_macro: bool = False) -> bool:
        it = self._declaration
        parameters = _parameters(self._take()) if self._peek() == "(" else []
        following = self._peek()
        if may_be_macro:
            it.kind, it.names = "macro call", [name]
            if following in ("{", ";"):
                self._take()
            return False
        is_trailer = following in _AFTER_PARAMETERS or _is_extension(following)
        if following.isidentifier() and not is_trailer:  # so `name` was a macro, for an attribute
            it.specifiers.add(name)
            return True
        it.names.insert(0, name)
        it.parameters = parameters
        while (text := self._peek()) not in ("", *CLOSERS):
            self._take()
            if text == "__attribute__" and self._peek() == "(":
                it.specifiers.update(_attribute_names(self._take()))
            # In a constructor's list of initializers, braces are not yet the body.
            if text == ";" or (text == "{" and self._peek() not in (",", "{", "catch")):
                break
        return False

    def _skip_initializer(self) -> None:
        while self._peek() not in ("", ",", ";", *CLOSERS):
            self._take()


def _attribute_names(group: Tokens) -> Iterator[str]:
    return (part[0].text for part in split_list(group[1:-1]))

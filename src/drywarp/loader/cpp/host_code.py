"""Removing the code that cannot be compiled without a library's headers.

Host functions and variables can simply be removed, since device code cannot use them. Removing
anything else also removes all that mentions its name, so that no other overload, specialization or
constant of that name can silently take its place.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from drywarp.loader.cpp import edits
from drywarp.loader.cpp.declarations import Declaration, split
from drywarp.loader.cpp.edits import Diagnostic
from drywarp.loader.cpp.launches import Launch, launches_in
from drywarp.loader.cpp.tokens import preprocessed_tokens, text_of

_LAUNCH_LABEL = "drywarp-launch-{}"
# No code that compiles without PyTorch can select an overload or a specialization for these.
_TORCH_CLASS = re.compile(r"\b(at|c10|torch) ?:: ?(Half|BFloat16|Float8_\w+|complex|Tensor)\b")


class PrunedSource:
    """A preprocessed file, minus the declarations that have been removed so far."""

    def __init__(self, text: str, library_names: re.Pattern[str], keeps_launches: bool) -> None:
        self._text, self._keeps_launches = text, keeps_launches
        self.declarations = list(split(preprocessed_tokens(text)))
        self.kernels = [it for it in self.declarations if it.kind == "kernel"]
        self.errors: list[str] = []  # compiler errors that removed more than host code
        self._templates = {it.name for it in self.kernels if it.template}
        self._removed: set[Declaration] = set()
        self._removed_members: dict[Declaration, Declaration] = {}  # each with its class
        self._failed_launches: set[str] = set()
        self._remove(
            it
            for it in self.declarations
            if it.is_registration or (it.is_host and library_names.search(it.text))
        )

    def text(self) -> str:
        changes = [edits.removal(self._text, it.tokens) for it in self._removed]
        for member, owner in self._removed_members.items():
            if owner not in self._removed:
                placeholder = _placeholder(member, owner)
                changes.append(edits.removal(self._text, member.tokens, placeholder))
        for host in (it for it in self.declarations if it in self._removed):
            for label, (_, code) in self._launches(host).items():
                if code and self._keeps_launches:
                    wrapped = f"namespace {label.replace('-', '_')} {{ {code} }}"
                    changes.append(edits.insertion(host.tokens, label, wrapped))
        return edits.apply(self._text, changes)

    def removed_kernels(self) -> list[Declaration]:
        return [it for it in self.kernels if it in self._removed and not it.is_instance]

    def templates_with_unknown_instances(self) -> set[str]:
        """The kernel templates that may have had more instances before code was left out."""
        launches = (it for host in self._removed for it in self._launches(host).values())
        found = {launch.kernel for launch in launches if launch.code is None}
        # A host template instantiates kernels only for those of its callers that remain.
        callers = [*self._removed, *self._removed_members]
        found.update(*(it.mentions for it in self._removed_members))
        kept = (it for it in self.declarations if it not in self._removed)
        helpers = [it for it in kept if it.template and it.kind != "kernel"]
        for caller in callers:  # the list grows during the loop
            called = [it for it in helpers if it.name in caller.mentions]
            helpers = [it for it in helpers if it not in called]
            callers += called
            found.update(*(it.mentions for it in called))
        return found & self._templates

    def is_dispatched(self) -> bool:
        """Whether host code picks types with PyTorch's macros, which makes several instances."""
        return any("AT_DISPATCH" in it.text for it in self._removed)

    def remove_rejected(self, errors: Sequence[Diagnostic]) -> bool:
        """Removes the declarations that `errors` point to. Returns False if there are none."""
        growing = (self._removed, self._removed_members, self._failed_launches)
        before = sum(map(len, growing))
        label = _LAUNCH_LABEL.format("")
        self._failed_launches |= {it.file for it in errors if it.file.startswith(label)}
        kept = [it for it in self.declarations if it not in self._removed]
        host, visible = [], {}
        for error in errors:
            for owner in (it for it in kept if it.has_line(error.file, error.line)):
                members = [it for it in owner.members if it.has_line(error.file, error.line)]
                members = [it for it in members if it not in self._removed_members]
                if owner.is_host:
                    host.append(owner)
                elif methods := list(filter(_is_plain_host_method, members)):
                    host += methods
                    self._removed_members |= dict.fromkeys(methods, owner)
                elif not any(it.has_line(error.file, error.line) for it in host):
                    visible[error.text] = owner
        # A syntax error in host code can set off errors in what follows it.
        if host:
            self._remove(it for it in host if it not in self._removed_members)
        else:
            self.errors += visible
            self._remove(visible.values())
        return sum(map(len, growing)) > before

    def _remove(self, declarations: Iterable[Declaration]) -> None:
        pending = list(declarations)
        self._removed.update(pending)
        while pending:
            removed = pending.pop()
            for other in self.declarations:
                if other in self._removed or not _depends_on(other, removed):
                    continue
                if methods := _host_methods_that_mention(other, removed.names):
                    self._removed_members |= dict.fromkeys(methods, other)
                else:
                    self._removed.add(other)
                    pending.append(other)

    def _launches(self, host: Declaration) -> dict[str, Launch]:
        """The kernel launches in a removed declaration, by the labels of their replacements."""
        if host.kind == "kernel" or host.mentions.isdisjoint(self._templates):
            return {}
        lost = {it.name for it in self.removed_kernels()}
        found = {}
        for number, launch in enumerate(launches_in(host, self._templates - lost)):
            label = _LAUNCH_LABEL.format(f"{host.tokens[0].offset}-{number}")
            is_usable = label not in self._failed_launches and not host.class_body
            found[label] = launch if is_usable else launch._replace(code=None)
        return found


def _depends_on(other: Declaration, removed: Declaration) -> bool:
    if removed.is_host or removed.is_registration:
        return other.is_host and not other.mentions.isdisjoint(removed.names)
    selectors = [removed.arguments, *(it.declaration for it in removed.parameters or ())]
    if any(_TORCH_CLASS.search(text_of(tokens)) for tokens in selectors):
        return False
    # An unknown macro may declare anything, and an operator is used without its name.
    if removed.kind == "macro call" or removed.name == "operator":
        return other.kind == "kernel"
    return not other.mentions.isdisjoint(removed.names)


def _host_methods_that_mention(owner: Declaration, names: list[str]) -> list[Declaration]:
    """A class's host methods that mention `names`, or none if any other part of it does too."""
    methods = [it for it in owner.members if not it.mentions.isdisjoint(names)]
    inside = {token for it in filter(_is_plain_host_method, methods) for token in it.tokens}
    return methods if all(it in inside for it in owner.tokens if it.text in names) else []


def _is_plain_host_method(member: Declaration) -> bool:
    return member.kind == "host function" and "virtual" not in member.specifiers


def _placeholder(member: Declaration, owner: Declaration) -> str:
    """A constructor or destructor leaves a declaration behind, as it can affect the layout."""
    if member.name != owner.name:
        return ""
    if any(token.text == "~" for token in member.tokens[:2]):
        return f"~{owner.name}();"
    return f"{owner.name}(char (*)[{member.tokens[0].offset}]);"

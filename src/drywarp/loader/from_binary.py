"""A kernel from PTX, a cubin, or a file that holds several, chosen as the driver would."""

from __future__ import annotations

import codecs
import re
import shutil
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from drywarp.errors import Error
from drywarp.loader import cache, names
from drywarp.loader.code_object import CodeObject
from drywarp.loader.cubin import Cubin, Damaged, reading
from drywarp.loader.kernel import read_kernel
from drywarp.loader.linking import linked
from drywarp.loader.request import Request, Target
from drywarp.loader.tools import ToolFailure, Workshop

_PTX_COMMENT = re.compile(rb'("[^"\n]*")|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)


class Image(NamedTuple):
    """The code of one translation unit for one target."""

    path: Path
    target: Target
    kernels: list[str]
    cubin: Cubin | None  # None for PTX

    @property
    def preference(self) -> tuple[bool, bool, int, bool]:
        """Machine code before PTX, linked before not, then the newest and most specific."""
        is_linked = bool(self.cubin and not self.cubin.is_relocatable)
        return bool(self.cubin), is_linked, self.target.sm, self.target.variant == "a"


def runs_on(target: Target, sm: int, *, is_ptx: bool) -> bool:
    """CUDA's rules of compatibility."""
    if target.variant == "a":
        return target.sm == sm
    if is_ptx and not target.variant:
        return target.sm <= sm
    return target.sm <= sm and target.sm // 10 == sm // 10


def load_binary(shop: Workshop, request: Request) -> tuple[CodeObject, cache.Inputs]:
    file = request.path.name
    try:
        with reading():
            code = _load(shop, request)
    except Damaged as error:
        raise Error(f"{file} is truncated or damaged: {error}. Build or copy it again.") from None
    except ToolFailure as failure:
        message = str(failure).replace(f"{shop.folder}/", "")
        raise Error(f"{file} is truncated or damaged. Build or copy it again.\n{message}") from None
    return code, {Path(source): cache.digest(Path(source)) for source in code.user_files}


def _load(shop: Workshop, request: Request) -> CodeObject:
    file = request.path.name
    images, held = _images(shop, request)
    if not images:
        raise Error(
            f"{file} has no code that runs on sm_{request.sm}; it holds {', '.join(held)}. "
            f"Choose another GPU, or build it with -arch=sm_{request.sm}."
        )
    best: dict[str, Image] = {}
    for image in sorted(images, key=lambda image: image.preference, reverse=True):
        for symbol in image.kernels:
            best.setdefault(symbol, image)
    # The symbol of a static kernel can differ between targets, so go by signature there.
    leaders = {names.demangle(symbol): image for symbol, image in reversed(best.items())}
    symbols = [
        symbol
        for symbol, image in best.items()
        if image.preference == leaders[names.demangle(symbol)].preference
    ]
    symbol = names.choose(symbols, request.name, file).symbol
    image = best[symbol]

    notes = []
    if image.cubin is None and request.kind != "ptx":
        notes.append(
            f"{file} has no machine code for sm_{request.sm}, so its PTX for {image.target} was "
            "compiled. A driver's own compiler may give other code."
        )
    elif image.cubin and image.target.sm != request.sm:
        notes.append(f"The code was built for {image.target}, which sm_{request.sm} also runs.")
    options = request.options
    if options.macros or options.include or (image.cubin and (options.device or options.ptxas)):
        notes.append(f"Compiler options were not applied, since {file} is compiled already.")

    others = [
        other.cubin
        for other in images
        if other is not image and other.cubin and other.preference == image.preference
    ]
    cubin = linked(shop, image.cubin or _assemble(shop, request, image), others, file)
    if symbol not in cubin.kernels:
        raise Error(f"{file} declares the kernel {names.demangle(symbol)}, but does not define it.")
    code = read_kernel(shop, cubin, symbol, "CUDA" if image.cubin else "ptxas", lambda: cubin)
    return replace(code, notes=tuple(notes))


def _images(shop: Workshop, request: Request) -> tuple[list[Image], list[str]]:
    """The images that run on the GPU, and the targets of all that the file holds."""
    if request.kind == "container":
        return _extract(shop, request)
    copy = shutil.copyfile(request.path, shop.folder / f"input.{request.kind}")
    image = _read_image(copy)
    is_ptx = image.cubin is None
    fits = runs_on(image.target, request.sm, is_ptx=is_ptx)
    return [image] if fits else [], [_describe(image.target, is_ptx)]


def _describe(target: Target, is_ptx: bool) -> str:
    return f"PTX for {target}" if is_ptx else str(target)


def _read_image(path: Path) -> Image:
    if path.suffix == ".cubin":
        cubin = Cubin(path)
        return Image(path, cubin.target, list(cubin.kernels), cubin)
    text = path.read_bytes().removeprefix(codecs.BOM_UTF8).rstrip(b"\0")
    # ptxas refuses all but ASCII, even in comments. Line breaks stay, for its messages.
    text = _PTX_COMMENT.sub(lambda match: match[1] or b" " + b"\n" * match[0].count(b"\n"), text)
    path.write_bytes(text)
    if not (target := re.search(rb"\.target\s[^\n]*?(?:sm|compute)_(\d{2,3})([af]?)", text)):
        raise Damaged("it has no .target directive")
    kernels = [entry.decode() for entry in re.findall(rb"\.entry\s+([\w$%]+)", text)]
    return Image(path, Target(int(target[1]), target[2].decode()), kernels, None)


def _extract(shop: Workshop, request: Request) -> tuple[list[Image], list[str]]:
    # cuobjdump names what it extracts after its input, and a plain name keeps that predictable.
    (shop.folder / "input").symlink_to(request.path)
    try:
        listed = shop.run("cuobjdump", "-all", "-lelf", "-lptx", "input")
    except ToolFailure as failure:
        if "does not contain device code" not in str(failure):
            raise
        listed = ""
    held = {
        (Target.parse(target), suffix): None
        for target, suffix in re.findall(r"\.(sm_\d+[af]?)\.(cubin|ptx)$", listed, re.MULTILINE)
    }
    if not held:
        raise Error(
            f"{request.path.name} holds no CUDA machine code or PTX, or is truncated. "
            "Name the file that nvcc built, or the kernel's source."
        )
    for target, suffix in held:
        if runs_on(target, request.sm, is_ptx=suffix == "ptx"):
            option = "-xptx" if suffix == "ptx" else "-xelf"
            shop.run("cuobjdump", "-all", option, f".{target}.{suffix}", "input")
    paths = sorted([*shop.folder.glob("*.cubin"), *shop.folder.glob("*.ptx")])
    images = [_read_image(path) for path in paths]
    return (
        [image for image in images if runs_on(image.target, request.sm, is_ptx=not image.cubin)],
        [_describe(target, suffix == "ptx") for target, suffix in sorted(held)],
    )


def _assemble(shop: Workshop, request: Request, image: Image) -> Cubin:
    output = shop.folder / "assembled.cubin"
    options = request.options
    flags = [flag for flag in options.device if flag.startswith(("-maxrregcount", "-fmad"))]
    flags += ["-c"] if options.relocatable else []
    is_debug = re.search(rb"\.target\s.*\bdebug\b", image.path.read_bytes())
    flags += ["-g" if is_debug else "-lineinfo", *options.ptxas]
    try:
        shop.run("ptxas", f"-arch={request.target}", *flags, image.path.name, "-o", output)
    except ToolFailure as failure:
        message = str(failure).replace(image.path.name, request.path.name)
        raise Error(f"{request.path.name} does not compile:\n{message}") from None
    return Cubin(output)

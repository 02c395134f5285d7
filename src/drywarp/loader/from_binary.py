"""A kernel from PTX, a cubin, or a file that holds several, chosen as the driver would."""

from __future__ import annotations

import codecs
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from drywarp.errors import Error
from drywarp.loader import cache, names
from drywarp.loader.code_object import CodeObject
from drywarp.loader.cubin import Cubin, reading
from drywarp.loader.includes import without_comments
from drywarp.loader.kernel import read_kernel
from drywarp.loader.linking import linked
from drywarp.loader.request import OLDEST_SM, Request, Target
from drywarp.loader.tools import Damaged, ToolFailure, Workshop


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
    """CUDA's rules of compatibility, less the machine code that nvdisasm no longer reads."""
    if not is_ptx and target.sm < OLDEST_SM:
        return False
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
            f"{file} has no code to load for sm_{request.sm}; it holds {', '.join(held)}. "
            f"Choose another GPU, or build it with -arch=sm_{request.sm}."
        )
    best = _best_images(images)
    symbol = names.choose(best, request.name, file).symbol
    image = best[symbol]
    peers = [each for each in images if each is not image and each.preference == image.preference]
    if image.cubin:
        cubin = linked(shop, image.cubin, [peer.cubin for peer in peers if peer.cubin], file)
    else:
        cubin = _compile_ptx(shop, request, image, peers)
    if symbol not in cubin.kernels:
        raise Error(f"{file} declares the kernel {names.demangle(symbol)}, but does not define it.")

    is_source = request.kind == "ptx" and not re.search(rb"\.loc\s", image.path.read_bytes())
    maker = "CUDA" if image.cubin else "ptxas"
    code = read_kernel(
        shop, cubin, symbol, maker, lambda: cubin, request.path if is_source else None
    )
    return replace(code, notes=tuple(_notes(request, image)))


def _best_images(images: list[Image]) -> dict[str, Image]:
    """Each kernel's symbol, to the image that a driver would take it from."""
    best: dict[str, Image] = {}
    leaders: dict[str, Image] = {}
    for image in sorted(images, key=lambda image: image.preference, reverse=True):
        for symbol in image.kernels:
            # The symbol of a static kernel can differ between targets, so go by signature.
            if leaders.setdefault(names.demangle(symbol), image).preference == image.preference:
                best.setdefault(symbol, image)
    return best


def _notes(request: Request, image: Image) -> Iterator[str]:
    file, options = request.path.name, request.options
    if image.cubin is None and request.kind != "ptx":
        yield (
            f"{file} has no usable machine code for sm_{request.sm}, so its PTX for "
            f"{image.target} was compiled. A driver's own compiler may give other code."
        )
    elif image.cubin and image.target.sm != request.sm:
        yield f"The code was built for {image.target}, which sm_{request.sm} also runs."
    applied = [] if image.cubin else _ptxas_flags(request)
    if options.macros or options.include or {*options.device, *options.ptxas}.difference(applied):
        yield f"Some compiler options were not applied, since {file} is past that stage."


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
    if is_ptx:
        return f"PTX for {target}"
    return f"{target} (too old to disassemble)" if target.sm < OLDEST_SM else str(target)


def _read_image(path: Path) -> Image:
    if path.suffix == ".cubin":
        cubin = Cubin(path)
        return Image(path, cubin.target, list(cubin.kernels), cubin)
    text = path.read_bytes().removeprefix(codecs.BOM_UTF8).rstrip(b"\0")
    text = without_comments(
        b"\n".join(text.splitlines())
    )  # ptxas refuses all but ASCII, even in those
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


def _ptxas_flags(request: Request) -> list[str]:
    shared = (flag for flag in request.options.device if flag.startswith(("-maxrreg", "-fmad")))
    return [*shared, *request.options.ptxas]


def _compile_ptx(shop: Workshop, request: Request, image: Image, peers: list[Image]) -> Cubin:
    def assemble(source: Path, *flags: str) -> Cubin:
        output = source.with_suffix(".ptx.cubin")
        lines = "-g" if re.search(rb"\.target\s.*\bdebug\b", source.read_bytes()) else "-lineinfo"
        flags = (f"-arch={request.target}", lines, *flags, *_ptxas_flags(request))
        shop.run("ptxas", *flags, source.name, "-o", output.name)
        return Cubin(output)

    try:
        try:
            return assemble(image.path)
        except ToolFailure as failure:
            if "Unresolved extern" not in str(failure):
                raise
        first, *others = (assemble(each.path, "-c") for each in (image, *peers))
    except ToolFailure as failure:
        message = str(failure).replace(image.path.name, request.path.name)
        raise Error(f"{request.path.name} does not compile:\n{message}") from None
    return linked(shop, first, others, request.path.name)

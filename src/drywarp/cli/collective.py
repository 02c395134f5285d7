"""The `drywarp collective` command."""

from __future__ import annotations

import re
from typing import Annotated

from typer import Argument, Option

from drywarp.cli import options
from drywarp.cli.output import STDOUT, check_outputs, make_console, write_json
from drywarp.errors import Error

JSON_FORMAT = 1
MAX_SIZES = 1000


def command(
    op: Annotated[
        str,
        Argument(
            metavar="OP", help="all-reduce, all-gather, reduce-scatter, all-to-all or broadcast."
        ),
    ],
    sizes: Annotated[
        list[str],
        Argument(metavar="SIZE", help="Bytes as nccl-tests counts them: 1GiB, or a range, 1K..1G."),
    ],
    system: Annotated[
        str, Option(metavar="NAME", help="A system from `drywarp machines`, or a system file.")
    ] = "hgx-h100-8",
    gpus: Annotated[
        int | None, Option("--gpus", "-g", metavar="N", help="Use only the first N GPUs.")
    ] = None,
    algorithm: Annotated[
        str | None, Option(metavar="NAME", help="ring, tree or nvls, instead of NCCL's choice.")
    ] = None,
    protocol: Annotated[
        str | None, Option(metavar="NAME", help="ll, ll128 or simple, instead of NCCL's choice.")
    ] = None,
    factor: Annotated[
        int, Option("--factor", "-f", metavar="N", min=2, help="From size to size in a range.")
    ] = 2,
    json: options.Json = None,
) -> None:
    """Predict an NCCL collective on several GPUs, in the table of nccl-tests."""
    import msgspec

    from drywarp.tools.system.collective import first_gpus, predict
    from drywarp.tools.system.render import print_collectives

    comm = first_gpus(system, gpus)
    check_outputs(json)
    results = [predict(comm, op, size, algorithm, protocol) for size in _parse_sizes(sizes, factor)]
    if json is not None:
        body = {"format": JSON_FORMAT, "system": comm.system.name, "results": results}
        write_json(json, msgspec.json.format(msgspec.json.encode(body)).decode())
    if json != STDOUT:
        print_collectives(comm.system, results, make_console())


def _parse_sizes(words: list[str], factor: int) -> list[int]:
    # The words are rejoined, so that `1 GiB` and `1K .. 1G` need no quotes.
    text = re.sub(r"\s+(?=[a-z.])(?!\.\d)|(?<=\.\.)\s+", "", " ".join(words), flags=re.IGNORECASE)
    sizes = []
    for word in text.split() or [""]:
        first, dots, last = word.partition("..")
        size, end = _parse_size(first), _parse_size(last if dots else first)
        if size > end:
            raise Error(f"The range {word:.60} runs backwards. Put the smaller size first.")
        while size <= end:
            sizes.append(size)
            size *= factor
            if len(sizes) > MAX_SIZES:
                raise Error(f"That is over {MAX_SIZES:,} sizes. Ask for fewer.")
    return sizes


def _parse_size(text: str) -> int:
    from drywarp.frontends.launch_spec.arithmetic import evaluate_integer

    refusal = Error(
        f"{text!r:.60} is no size. Give a whole number of bytes from 1 up, such as 4096, 64K or "
        "1GiB, or a range such as 1K..1G."
    )
    try:
        size = evaluate_integer(re.sub(r"(?i)ti?b?$", "G*1024", text), division="exact")
    except Error:
        raise refusal from None
    if size < 1:
        raise refusal
    return size

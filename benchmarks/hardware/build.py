"""Compiles the suites' kernels, so that the GPU and drywarp run the very same code.

python benchmarks/hardware/build.py sm_90a everyday
"""

import subprocess
import sys

from launches import BUILD, chosen

from drywarp.loader.cuda import toolkit


def main(arch: str, *suites: str) -> None:
    BUILD.mkdir(parents=True, exist_ok=True)
    target = f"-gencode=arch={arch.replace('sm', 'compute')},code={arch}"
    for launch in chosen(list(suites)):
        source, cubin = launch.folder / f"{launch.source}.cu", launch.cubin(arch)
        if not cubin.exists() or cubin.stat().st_mtime < source.stat().st_mtime:
            info = "-G" if launch.debug else "-lineinfo"
            command = [toolkit.find("bin/nvcc"), "-cubin", info, target, "-o", cubin, source]
            subprocess.run([*command, *(f"-D{d}" for d in launch.defines)], check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Build a C or C++ program for a Cortex-M, and run it under the unicorn emulator.

The program defines `void setup(void)`, `int step(const float *inputs)` and
`const float *state(void)`. Counts are instructions, not cycles.
"""

import re
import subprocess
import tempfile
from bisect import bisect_left
from pathlib import Path
from typing import NamedTuple

import numpy as np
import unicorn
from unicorn import arm_const

CPUS = {
    "m0": ["-mcpu=cortex-m0", "-mthumb", "-mfloat-abi=soft"],
    "m4f": ["-mcpu=cortex-m4", "-mthumb", "-mfpu=fpv4-sp-d16", "-mfloat-abi=hard"],
}
CORES = {"m0": arm_const.UC_CPU_ARM_CORTEX_M0, "m4f": arm_const.UC_CPU_ARM_CORTEX_M4}
ENTRIES = ("setup", "step", "state")
LINKING = [
    "-ffunction-sections",
    "-fdata-sections",
    "-nostartfiles",
    "--specs=nano.specs",
    "--specs=nosys.specs",
    "-Wl,--gc-sections,--entry=setup,-Ttext=0x8000",
    *(f"-Wl,--require-defined={entry}" for entry in ENTRIES),
]
# The memory map: where calls return to, the program, the inputs, and the top of the stack.
DONE, PROGRAM, INPUTS, TOP = 0x100, 0x8000, 0x100000, 0x200000


class Cost(NamedTuple):
    instructions: int
    stack: int


def binutil(name, *arguments):
    done = subprocess.run([f"arm-none-eabi-{name}", *arguments], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return done.stdout


class Chip:
    """A program on an emulated chip, with `setup` already run. `flash` is its size in bytes."""

    def __init__(self, source, cpu="m4f", flags=("-O2",), language="c"):
        with tempfile.TemporaryDirectory() as folder:
            code, elf, image = (Path(folder, name) for name in (f"a.{language}", "a.elf", "a.bin"))
            code.write_text(source)
            binutil("gcc", *CPUS[cpu], *LINKING, *flags, code, "-o", elf)
            binutil("objcopy", "-O", "binary", elf, image)
            self.flash = sum(map(int, binutil("size", elf).splitlines()[1].split()[:2]))
            self.listing = binutil("objdump", "-d", elf)
            self.core = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB)
            self.core.ctl_set_cpu_model(CORES[cpu])
            self.core.mem_map(0, TOP)
            self.core.mem_write(PROGRAM, image.read_bytes())
        labels = re.findall(r"(?m)^(\w{8}) <(\w+)>:", self.listing)
        self.functions = {name: int(address, 16) for address, name in labels}
        self.starts = [int(at, 16) for at in re.findall(r"(?m)^ +(\w+):\t", self.listing)]
        self.call("setup")

    def call(self, name):
        self.core.reg_write(arm_const.UC_ARM_REG_R0, INPUTS)
        self.core.reg_write(arm_const.UC_ARM_REG_SP, TOP)
        self.core.reg_write(arm_const.UC_ARM_REG_LR, DONE + 1)
        self.core.emu_start(self.functions[name] + 1, DONE)
        return self.core.reg_read(arm_const.UC_ARM_REG_R0)

    def step(self, inputs):
        self.core.mem_write(INPUTS, np.asarray(inputs, "<f4").tobytes())
        return self.call("step")

    def state(self, size):
        return np.frombuffer(self.core.mem_read(self.call("state"), 4 * size), "<f4").astype(float)

    def cost(self, inputs):
        """Make one step, and count it a basic block at a time."""
        instructions, lowest = 0, TOP

        def count(core, address, size, _):
            nonlocal instructions, lowest
            first = bisect_left(self.starts, address)
            instructions += bisect_left(self.starts, address + size) - first
            lowest = min(lowest, core.reg_read(arm_const.UC_ARM_REG_SP))

        hook = self.core.hook_add(unicorn.UC_HOOK_BLOCK, count)
        self.core.ctl_flush_tb()  # blocks that are already translated would skip the hook
        status = self.step(inputs)
        self.core.hook_del(hook)
        if status:
            raise RuntimeError(f"the step returned {status}")
        return Cost(instructions, TOP - lowest)

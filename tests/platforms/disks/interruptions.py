"""Stopping a resize around one of its tools, and bringing the stack back after a power cut."""

from tests.platforms.disks.bench import KEY, KEY_FILE, POINT

# Each step's tool, and a word that only that use of it has.
STEPS = {
    "sfdisk": "--lock",
    "partx": "--update",
    "cryptsetup": "resize",
    "pvresize": "/dev",
    "lvextend": "my-vg",
    "resize2fs": "/dev",
    "xfs_growfs": "-D",
    "btrfs": "resize",
}
KILL, CUT = "kill -9 $PPID", "power-cut"


def stopping(bench, tool, moment, how):
    """An environment in which `how` happens before or after that tool's step."""
    script = f"{how}; exit 1" if moment == "before" else f'$real "$@"; {how}'
    return bench.shim(tool, f'[[ "$*" == *{STEPS[tool]}* ]] || exec $real "$@"\n{script}\n')


def boot(bench, disk):
    """For a stack of GPT, LUKS2 and LVM."""
    bench.guest.reboot()
    bench.run(f"""
        printf %s '{KEY}' > {KEY_FILE}; cryptsetup open -d {KEY_FILE} {disk.path}-part1 safe
        udevadm settle; vgchange -q -ay; mkdir {POINT}; mount /dev/my-vg/my-lv {POINT}
    """)


def tearing(bench, how):
    """An environment in which sfdisk has written all of a GPT but its primary header when `how` happens."""
    script = f"""
        [[ "$*" == *--lock* ]] || exec $real "$@"
        disk=${{@: -1}}; head -c 1024 $disk > /run/header
        $real "$@"; dd if=/run/header of=$disk conv=notrunc,fsync; {how}
    """
    return bench.shim("sfdisk", script)


def stops_around_each_step(bench, command, how):
    """An environment for each side of each step of that command's plan, in which `how` happens there."""
    lines = bench.result(*command, "--dry-run")["commands"]
    tools = [line.split(" | ")[-1].split()[0] for line in lines]
    # What lies after one step lies before the next, so only the first needs both.
    for index, moment in [(0, "before"), *((index, "after") for index in range(len(tools)))]:
        tool = tools[index]
        script = f"{how}; exit 1" if moment == "before" else f'$real "$@"; {how}'
        bench.run("rm -f /run/calls")
        yield bench.shim(
            tool,
            f'[[ "$*" == *{STEPS.get(tool, "/dev")}* ]] || exec $real "$@"\n'
            f'echo >> /run/calls; (($(wc -l < /run/calls) == {tools[: index + 1].count(tool)})) || exec $real "$@"\n'
            f"{script}\n",
        )

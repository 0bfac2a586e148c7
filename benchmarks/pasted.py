"""`explain -f` on one pasted error, beside `volgrow --help`: python -m benchmarks.pasted [RUNS]"""

import resource
import statistics
import subprocess
import sys

ERROR = 'resize volume "pv" by resizer "disk.example.com" failed: rpc error: code = Internal desc = the pool is full'


def cpu_seconds(*arguments: str) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(
        [sys.executable, "-m", "volgrow", *arguments], input=ERROR, text=True, capture_output=True, check=False
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    runs = int(sys.argv[1]) if sys.argv[1:] else 15
    pairs = [(cpu_seconds("--help"), cpu_seconds("explain", "-f", "-")) for _ in range(runs)]
    ratios = [explain / usage for usage, explain in pairs]
    usage, explain = (statistics.median(each) for each in zip(*pairs, strict=True))
    print(f"CPU time: --help {usage * 1000:.0f} ms, explain -f {explain * 1000:.0f} ms")
    print(f"ratio {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    main()

import argparse

from fuzz import run

KINDS = ("valid", "invalid", "damaged")

parser = argparse.ArgumentParser(description="Make generated calls, and count them by kind.")
parser.add_argument("count", type=int)
parser.add_argument("seed", type=int, nargs="?", default=0)
parser.add_argument("name", nargs="?", help="of one scenario")
calls = run(**vars(parser.parse_args()))
print(f"{'':24}", *(f"{kind:>9}" for kind in KINDS))
for name in sorted({name for name, _ in calls}):
    print(f"{name:24}", *(f"{calls[name, kind]:9,}" for kind in KINDS))
print(f"{calls.total():,} calls")

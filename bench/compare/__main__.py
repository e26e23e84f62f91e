"""Time fastnn beside its peers, and print the results as Markdown tables.

Speed-up is the fastest peer's time over ours. Each result replaces the one saved for its case in
build/compare, so a run can be made in parts.
"""

import argparse
import os
import re
import sys
import time
import traceback
import warnings
from importlib import import_module

from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

import fastnn
from bench.compare import SECTIONS, report, summary
from bench.compare.timing import THREADS, Row


def measure(section: str, patterns: list[str]) -> None:
    """Run the section's cases that match every pattern, and save each result as it comes."""
    tables = import_module(f"bench.compare.{section}").TABLES
    saved = report.load(section)
    for title, cases in tables.items():
        for case, run in cases.items():
            if not all(re.search(pattern, f"{title}: {case}") for pattern in patterns):
                continue
            start = time.monotonic()
            try:
                with threadpool_limits(THREADS):
                    row = run()
            except (
                Exception
            ) as error:  # the other cases still run, and the command fails at its end
                traceback.print_exc()
                row = Row(failure=type(error).__name__)
            took = time.monotonic() - start
            print(f"{title}: {case}: {report.cells(row)} in {took:.0f} s", file=sys.stderr)
            rows = saved.get(title, {}) | {case: row}
            saved[title] = {name: rows[name] for name in cases if name in rows}
            report.save(section, {name: saved[name] for name in tables if name in saved})


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.compare", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(SECTIONS)} (default: all)")
    parser.add_argument(
        "-k", default="", metavar="REGEX", help="run only the cases whose 'title: case' matches"
    )
    parser.add_argument("--saved", action="store_true", help="run nothing; show saved results")
    parser.add_argument("--summary", action="store_true", help="run only the summary's cases")
    options = parser.parse_args()
    sections = options.sections or (summary.SECTIONS if options.summary else SECTIONS)
    if unknown := set(sections) - set(SECTIONS):
        parser.error(f"no section {', '.join(unknown)}; choose from {', '.join(SECTIONS)}")

    if not options.saved:
        os.environ["PJRT_NPROC"] = str(THREADS)  # JAX's pool, which threadpoolctl cannot reach
        warnings.simplefilter("ignore", ConvergenceWarning)  # fits are cut short on purpose
        fastnn.show_config()
        for section in sections:
            measure(section, [options.k, summary.pattern(section) if options.summary else ""])
    tables = {title: table for name in sections for title, table in report.load(name).items()}
    for title, table in tables.items():
        print(f"\n{report.markdown(title, table)}", end="")
    print(f"\n{summary.markdown(sections)}", end="")
    if failed := [case for table in tables.values() for case in table if table[case].failure]:
        sys.exit(f"Failed, or over the limit: {'; '.join(failed)}")


if __name__ == "__main__":
    main()

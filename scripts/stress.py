"""The long checks of docs/guarantees.md. It stops with a traceback at the first that fails.

usage: python scripts/stress.py [kills] [counters] [limits] [growth] [traces] [cover]
"""

import os

from measure import combinations, endurance, table

if __name__ == "__main__":
    table.run_parts((*endurance.PARTS, *combinations.PARTS), f"{os.cpu_count()} cores", __doc__)

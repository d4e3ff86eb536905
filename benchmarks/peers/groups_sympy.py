"""A group's order in SymPy: python groups_sympy.py GENERATORS.json SECONDS_ALLOWED."""

import json
import sys
import threading
import time
from pathlib import Path

from sympy.combinatorics import Permutation, PermutationGroup

generators = [Permutation(images) for images in json.loads(Path(sys.argv[1]).read_text())]
worker_thread = threading.Thread(target=lambda: PermutationGroup(generators).order(), daemon=True)
start_time = time.perf_counter()
worker_thread.start()
worker_thread.join(float(sys.argv[2]))
print(
    json.dumps(
        {"seconds": time.perf_counter() - start_time, "finished": not worker_thread.is_alive()}
    )
)

"""Runs in DimOS's Python, with nothing of ours: starts the sampler as DimOS's users do.

With `policy`, it runs the sampler's policy through `Dimos.connect()`. Otherwise it serves, and answers each
line of input with the sampler's total.
"""

import os
import sys

os.environ["PYTEST_VERSION"] = "leave the host's network settings alone"

from dimos import Dimos
from dimos.core.coordination.module_coordinator import ModuleCoordinator
from sampler import SAMPLER, Sampler
from sampler_policy import policy

if __name__ == "__main__":
    coordinator = ModuleCoordinator.build(SAMPLER)
    coordinator.start_rpc_service()
    if sys.argv[1:] == ["policy"]:
        app = Dimos.connect(timeout=60)
        policy(app)
        app.stop()
    else:
        print("READY", flush=True)
        for _ in sys.stdin:
            print("TOTAL", coordinator.get_instance(Sampler).total, flush=True)
    coordinator.stop()

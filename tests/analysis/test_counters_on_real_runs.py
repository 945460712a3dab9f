"""Each check runs on a recording from an H100, and on a new one where there is an NVIDIA GPU."""

import json
import shutil
from importlib.util import find_spec

import pytest

from tests.analysis import counter_truth
from tests.analysis.kinds_of_kernel import BYTES, FOUR
from tests.support.tools import REPOSITORY, glmon

RECORDED = REPOSITORY / "tests/analysis/data"
ON_GPU = [
    pytest.mark.gpu,
    pytest.mark.skipif(
        not shutil.which("nvidia-smi"), reason="needs an NVIDIA GPU, Turing or later"
    ),
]


@pytest.fixture(scope="module", params=["recorded", pytest.param("gpu", marks=ON_GPU)])
def run(request, tmp_path_factory):
    """Gives a case's report, its kernels by name, and the truth."""
    known = {}

    def report(case):
        if case not in known:
            if request.param == "recorded":
                folder = REPOSITORY / "examples" if case == "tinygrad" else RECORDED
                path = folder / f"{case}.glmon"
            elif case == "tinygrad" and not find_spec("tinygrad"):
                pytest.skip("needs tinygrad 0.14")
            else:
                path = counter_truth.measure(case, tmp_path_factory.mktemp(case))
            found = json.loads(glmon("report", path, "--json").stdout)
            kernels = {kernel["name"]: kernel for kernel in found["kernels"]}
            known[case] = found, kernels, json.loads(path.with_suffix(".json").read_text())
        return known[case]

    return report

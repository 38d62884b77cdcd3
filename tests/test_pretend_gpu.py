import json

import pytest
import torch.utils.backend_registration

from tests.catalogue import CLASSES
from tests.helpers import python


@pytest.mark.skipif(
    not hasattr(torch.utils.backend_registration, "_setup_privateuseone_for_python_backend"),
    reason="this torch cannot register a device from Python",
)
@pytest.mark.parametrize("rules", ["cuda", "apple"])
def test_everything_gives_the_values_of_the_cpu_within_the_rules_of_a_gpu(rules):
    report = json.loads(python("-m", "tests.gpu_cases", rules).stdout)
    assert report["failures"] == {}
    assert report["cases"] > 2 * len(CLASSES)

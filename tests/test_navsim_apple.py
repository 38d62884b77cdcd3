"""NAVSIM with a stand-in for Apple's GPUs, which have no float64 and do not mix with tensors of the host."""

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close
from torch.utils._pytree import tree_flatten, tree_map

from tests.makers_navsim import v1_scenes, v2_scenes
from trajmetrics.leaderboards.navsim import NavsimEPDMS, NavsimPDM, Scene, score_plans, simulate_plans

MPS = torch.device("mps")


class OnApple(torch.Tensor):
    is_mps, is_cpu, device = True, False, MPS
    __torch_function__ = torch._C._disabled_torch_function_impl


class Apple(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.device:
            return function(*args)
        given = tree_flatten((args, kwargs))[0]
        named = [value for value in given if isinstance(value, torch.device)]
        places = {isinstance(value, OnApple) for value in given if isinstance(value, torch.Tensor) and value.ndim}
        assert len(places) < 2, f"{function} mixes devices"
        there = named == [MPS] if named else function is not torch.Tensor.cpu and places == {True}

        def placed(value):
            if not isinstance(value, torch.Tensor):
                return value
            assert not there or value.dtype != torch.float64, f"{function} needs float64"
            return value.as_subclass(OnApple if there else torch.Tensor)

        args, kwargs = tree_map(lambda v: torch.device("cpu") if isinstance(v, torch.device) else v, (args, kwargs))
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Size) or not (there or True in places):
            return result
        return tree_map(placed, result)


@pytest.mark.parametrize("scenes", [v1_scenes, v2_scenes])
@pytest.mark.parametrize("where", ["host", "moved", "all in float32"])
def test_plans_on_apples_gpu(scenes, where):
    file, scene = scenes()
    rows = (scene.initial_state[:, :2].abs().amax(1) < (1e3 if where == "all in float32" else 1e8)).nonzero()[:4, 0]
    plan, scene = file["plan"][rows, :3].float(), scene[rows]
    if where == "all in float32":
        scene = Scene(**{name: t.float() if t.is_floating_point() else t for name, t in vars(scene).items()})
    previous = {"previous_states": file["previous_states"][rows].float()} if scene.version == 2 else {}
    want, states = score_plans(plan, scene, **previous), simulate_plans(plan, scene)
    metric = NavsimPDM() if scene.version == 1 else NavsimEPDMS()
    with Apple():
        plan, scene = plan.to(MPS), scene if where == "host" else scene.to(MPS)
        previous = {name: value.to(MPS) for name, value in previous.items()}
        values, measured = score_plans(plan, scene, **previous), metric.measure(plan, scene, **previous)
        simulated = simulate_plans(plan, scene)
    assert all(value.is_mps for value in (*values.values(), measured.values))
    for column, (key, value) in enumerate(want.items()):
        assert values[key].tolist() == measured.values[:, column].view(4, 3).tolist() == value.float().tolist(), key
    assert_close(simulated, states, rtol=0, atol=0)

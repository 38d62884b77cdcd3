"""Inputs and options of NAVSIM's classes, for the catalogue."""

import dataclasses

import torch

from tests.helpers import ROOT, golden
from trajmetrics.leaderboards.navsim import Scene

SAMPLES = ROOT / "tests" / "files" / "navsim"
V1_FIELDS = [field.name for field in dataclasses.fields(Scene)][:12]


def v1_scenes():
    file = golden("planning_navsim_scenes")
    return file, Scene(**{name: file[name] for name in V1_FIELDS})


def v2_scenes():
    (first, scene), file = v1_scenes(), golden("planning_navsim_v2")
    extended = dataclasses.replace(scene, **{name: file[name] for name in ("history", "human_plan", "red_light")})
    return file | {"plan": first["plan"][:, :12]}, extended


def pdm(items, variant):
    file, scene = v1_scenes()
    chosen = torch.randperm(len(scene))[:items]
    return {"plan": file["plan"][chosen, : 1 + variant].float(), "scene": scene[chosen]}


def epdms(items, variant):
    file, scene = v2_scenes()
    chosen = torch.randperm(len(scene))[:items]
    plan, previous = file["plan"][chosen, : 1 + variant].float(), file["previous_states"][chosen]
    return {"plan": plan, "scene": scene[chosen], "previous_states": previous}


MAKERS = {"NavsimPDM": pdm, "NavsimEPDMS": epdms}
OPTIONS = {
    "NavsimPDM": [{"weights": (1, 1, 9)}],
    "NavsimEPDMS": [{"weights": {"ep": 20}}, {"human_filter": False}],
}
MAY_READ_SIZES = {"NavsimPDM", "NavsimEPDMS"}

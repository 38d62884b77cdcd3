"""Inputs and options of NAVSIM's classes, for the catalogue."""

import torch

from tests.helpers import navsim_scenes


def navsim(items, variant):
    file, scene = navsim_scenes()
    chosen = torch.randperm(len(scene))[:items]
    return {"plan": file["plan"][chosen, : 1 + variant].float(), "scene": scene[chosen]}


MAKERS = {"NavsimPDM": navsim}
OPTIONS = {}
MAY_READ_SIZES = {"NavsimPDM"}

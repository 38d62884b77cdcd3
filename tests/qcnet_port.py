"""A validation step in the manner of QCNet, ported as the manual says, in a fit under ddp_spawn with no callback of
ours. It prints what was logged beside the values of a plain loop. Arguments: the package, and a folder."""

import atexit
import importlib
import json
import math
import sys
import time

import torch
import torch._dynamo  # as in ranks.py: imported later, it can abort a rank at exit
from torch.utils.data import DataLoader

import trajmetrics

# Gloo's thread aborts a rank if it frees the tensors of Lightning's last collective while Python shuts down.
atexit.register(time.sleep, 0.3)
# The spawned ranks import this file again, as __mp_main__, with the same arguments.
pl = importlib.import_module(sys.argv[1] if __name__ in ("__main__", "__mp_main__") else "lightning.pytorch")


def make_scenes():
    generator = torch.Generator().manual_seed(0)
    return [
        {
            "pred": torch.randn(agents, 8, 60, 2, generator=generator),
            "gt": torch.randn(agents, 60, 2, generator=generator),
            "pi": torch.randn(agents, 8, generator=generator).softmax(-1),
            "valid": torch.rand(agents, 60, generator=generator) < 0.7,
        }
        for agents in (3, 1, 4, 2, 2, 5, 1)
    ]


def join(scenes):
    return {name: torch.cat([scene[name] for scene in scenes]) for name in scenes[0]}


def plain_loop(data):
    ades, fdes = [], []
    for pred, gt, pi, valid in zip(*(data[name].tolist() for name in ("pred", "gt", "pi", "valid"))):
        kept = sorted(range(8), key=lambda mode: -pi[mode])[:6]
        errors = [[math.dist(p, g) for p, g, seen in zip(pred[mode], gt, valid) if seen] for mode in kept]
        best = min(errors, key=lambda steps: steps[-1])
        ades.append(sum(best) / len(best))
        fdes.append(best[-1])
    return {"val_minADE": sum(ades) / len(ades), "val_minFDE": sum(fdes) / len(fdes)}


class Model(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))
        self.minADE = trajmetrics.MinADE(k=6, select="fde", scalar=True)
        self.minFDE = trajmetrics.MinFDE(k=6, scalar=True)

    def training_step(self, data, batch_idx):
        return 0 * self.weight

    def validation_step(self, data, batch_idx):
        for name, metric in [("val_minADE", self.minADE), ("val_minFDE", self.minFDE)]:
            metric.update(pred_xyz=data["pred"], gt_xyz=data["gt"], probs=data["pi"], valid_mask=data["valid"])
            self.log(name, metric, prog_bar=True, on_step=False, on_epoch=True, batch_size=len(data["gt"]))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


if __name__ == "__main__":
    scenes = make_scenes()
    checkpoint = pl.callbacks.ModelCheckpoint(sys.argv[2], monitor="val_minFDE")
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = pl.Trainer(
        accelerator="cpu", devices=2, strategy="ddp_spawn", max_epochs=2, callbacks=[checkpoint], **quiet
    )
    loader = DataLoader(scenes, batch_size=2, collate_fn=join)
    trainer.fit(Model(), loader, loader)
    got = {name: value.item() for name, value in trainer.callback_metrics.items()}
    print(json.dumps({"got": got, "expected": plain_loop(join(scenes))}))

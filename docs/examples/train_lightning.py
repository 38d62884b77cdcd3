"""Train a six-mode model on simulated junctions, and keep the checkpoint with the lowest minFDE."""

import lightning as L
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from trajmetrics import DisplacementMetrics, MinFDE
from trajmetrics.baselines import constant_velocity
from trajmetrics.lightning import LogMetrics
from trajmetrics.losses import WinnerTakesAllLoss
from trajmetrics.synthetic import FUTURE_STEPS, HISTORY_STEPS, junction_scenes

MODES = 6


class Forecaster(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Flatten(), nn.Linear(2 * HISTORY_STEPS, 64), nn.GELU())
        self.paths = nn.Linear(64, MODES * FUTURE_STEPS * 5)
        self.logits = nn.Linear(64, MODES)
        self.loss = WinnerTakesAllLoss(nll_weight=0.1, all_steps=True)
        self.metrics = DisplacementMetrics(k=(1, MODES), timestep_horizons=(30,))  # 1. one attribute

    def forward(self, history):
        features = self.encoder(history / 10)
        out = self.paths(features).view(-1, MODES, FUTURE_STEPS, 5)
        return out[..., :2].cumsum(-2), self.logits(features), out[..., 2:4], out[..., 4].tanh()

    def training_step(self, batch, batch_idx):
        history, future, valid_mask, _ = batch
        pred, logits, log_sigma, rho = self(history)
        return self.loss(pred, future, valid_mask, logits=logits, log_sigma=log_sigma, rho=rho)

    def validation_step(self, batch, batch_idx):
        history, future, valid_mask, _ = batch
        pred, logits, _, _ = self(history)
        self.metrics.update(pred, future, valid_mask, logits=logits)  # 2. one update

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=3e-3)


if __name__ == "__main__":
    L.seed_everything(0)
    train, val = junction_scenes(4000, seed=1), junction_scenes(1001)
    checkpoint = ModelCheckpoint(monitor="val/min_fde/k=6")
    trainer = L.Trainer(max_epochs=8, callbacks=[LogMetrics(), checkpoint])  # 3. one callback
    trainer.fit(Forecaster(), DataLoader(TensorDataset(*train), 64, shuffle=True), DataLoader(TensorDataset(*val), 256))

    baseline = MinFDE()(constant_velocity(val.history, FUTURE_STEPS, k=MODES), val.future, val.valid_mask)
    print(
        f"minFDE of 6 modes: model {checkpoint.best_model_score:.2f} m, constant velocity {baseline['min_fde']:.2f} m"
    )

"""Train a toy planner on NAVSIM's score as a reward, with groups of plans as in GRPO.

python navsim_group_rewards.py PACK_OR_CACHE_FOLDER
"""

import sys

import torch
from torch.utils.data import DataLoader

from trajmetrics.leaderboards.navsim import MetricCaches, score_plans

GROUP, EPOCHS = 16, 40
TIMES = 0.5 * torch.arange(1, 9)


def arcs(speed, controls):
    """Plans [S, K, 8, 3] from the present speed [S, 1], and an acceleration and a curvature [S, K, 2]."""
    strides = 0.5 * (speed[..., None] + controls[..., :1] * TIMES).clamp_min(0)
    heading = (0.01 * controls[..., 1:] * strides).cumsum(-1)
    return torch.stack([(strides * heading.cos()).cumsum(-1), (strides * heading.sin()).cumsum(-1), heading], -1)


def main():
    torch.manual_seed(0)
    loader = DataLoader(MetricCaches(sys.argv[1]), batch_size=16, shuffle=True)  # add num_workers for real data
    policy = torch.nn.Linear(1, 2)  # your planner goes here
    optimizer = torch.optim.Adam(policy.parameters(), lr=0.05)
    for epoch in range(EPOCHS):
        rewards = []
        for scene in loader:
            speed = scene.initial_state[:, 3:4].float()
            choices = torch.distributions.Normal(policy(speed / 10).unsqueeze(1), 0.5)
            controls = torch.normal(choices.mean.detach().expand(-1, GROUP, -1), 0.5)

            scores = score_plans(arcs(speed, controls), scene, weights={"ep": 10})
            reward = scores["pdms" if scene.version == 1 else "epdms"].float()  # [S, GROUP]
            advantage = (reward - reward.mean(1, keepdim=True)) / (reward.std(1, keepdim=True) + 1e-4)

            loss = -(advantage * choices.log_prob(controls).sum(-1)).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            rewards.append(reward.mean(1))
        print(f"epoch {epoch}: mean reward {torch.cat(rewards).mean():.3f}")


if __name__ == "__main__":
    main()

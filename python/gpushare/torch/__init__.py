# SPDX-License-Identifier: MIT
"""A PyTorch DataLoader whose workers collate straight into shared pinned memory."""

from torch.utils.data import default_collate, get_worker_info

from gpushare.torch._loader import DataLoader

__all__ = ["DataLoader", "default_collate", "get_worker_info"]

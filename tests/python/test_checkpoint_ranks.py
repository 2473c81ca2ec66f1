# SPDX-License-Identifier: MIT
"""Checkpoints of DDP and FSDP under torchrun, with two ranks on the loopback interface."""

import os
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import safetensors.torch
import torch
from support import run

from gpushare.torch import Checkpoint

KILLS = int(os.environ.get("CHECKPOINT_KILLS", "8"))


def assert_equal(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def check_a_killed_run(tmp_path, device, kills):
    """Returns the last rank's results. Gloo lets both ranks use one GPU, which NCCL refuses."""
    hidden = {"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    run(
        *(sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"),
        *("--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port}"),
        *(Path(__file__).with_name("checkpoint_training.py"), tmp_path, str(kills), device),
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"} | hidden,
    )
    steps, others = (list(map(int, (tmp_path / f"restored{r}").read_text().split())) for r in "01")
    assert steps == others == sorted(steps) and len(steps) == kills and steps[-1] > 0
    for rank in "01":
        results = torch.load(tmp_path / f"results{rank}.pt")
        assert_equal(results["disturbed"], results["undisturbed"])
        assert_equal(results["from a file"], results["undisturbed"])
    return results


def test_a_run_that_is_killed_ends_as_an_undisturbed_one(pool, tmp_path):
    results = check_a_killed_run(tmp_path, "cpu", KILLS)
    checkpoint = Checkpoint("run")
    assert checkpoint.export(tmp_path / "all.safetensors") == checkpoint.latest() == results["step"]
    joined = safetensors.torch.load_file(tmp_path / "all.safetensors")
    assert_equal(
        {key: joined[f"state.{key}"] for key in results["disturbed"]}, results["disturbed"]
    )
    assert joined["state.optimizers.1.state.0.exp_avg"].shape == (33, 8)
    checkpoint.export(tmp_path / "model.safetensors", key="fsdp")
    model = safetensors.torch.load_file(tmp_path / "model.safetensors")
    assert_equal(model["0.weight"], results["disturbed"]["fsdp.0.weight"])

    with pytest.raises(ValueError, match="world size of 2, not 1"):
        checkpoint.restore({})
    with pytest.raises(ValueError, match="world size of 2, not 1"):
        checkpoint.save({}, 1)
    with pytest.raises(ValueError, match="is for rank 1 with a world size of 2"):
        checkpoint.restore({}, tmp_path / "rank1.safetensors")
    with pytest.raises(ValueError, match="with rank= if there are several"):
        checkpoint.restore({}, tmp_path / "all.safetensors")
    checkpoint.remove()
    assert pool.list() == []


def test_ranks_and_their_forked_children_exit_cleanly(pool, tmp_path):
    """A gloo thread that is left when Python finalizes can abort the process."""

    def threads_left_in(rank):
        script = Path(__file__).with_name("checkpoint_exit.py")
        environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
        return int(run(sys.executable, script, tmp_path / "store", rank, env=environment))

    with ThreadPoolExecutor(2) as ranks:
        assert list(ranks.map(threads_left_in, "01")) == [0, 0]
    assert Checkpoint("run").latest() == 2

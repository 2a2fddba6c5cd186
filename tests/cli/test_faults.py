"""Kills, full disks, threads, several processes and hostile model files."""

import json
import os
import pickle
import resource
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import torch
from pyroimpute.cli import main
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import pyroimpute
from pyroimpute.checkpoint import model_path
from pyroimpute.training.optimiser import Soap

pytestmark = pytest.mark.filterwarnings("ignore:.*(not in the model|fork)")
COMMANDS = {
    "model.safetensors": ("train", "--data", "in.csv", "--steps", 1, "--members", 2, "--overwrite"),
    "out.csv": (
        "impute",
        "--table",
        "in.csv",
        "--model",
        "table.safetensors",
        "--draws",
        2,
        "--seed",
        0,
    ),
    "out.parquet": ("impute", "--table", "in.csv", "--model", "table.safetensors", "--seed", 0),
    "out.npy": ("impute", "--array", "in.npy", "--model", "mnist", "--seed", 0),
    "out.png": ("impute", "--image", "digit.png", "--mask", "mask.png", "--seed", 0),
}


@pytest.fixture
def inputs(holed, table_model, digits, lower_half, examples):
    holed[:30].to_csv("in.csv", index=False)
    table_model.save("table.safetensors")
    np.save("in.npy", np.where(lower_half, np.nan, digits[:2] / 255))
    for name in ("digit.png", "mask.png"):
        Path(name).write_bytes((examples / name).read_bytes())


def killed_at(moment, words):
    """Runs a command in a child that is killed just before its nth write, flush or rename."""
    if not (child := os.fork()):
        calls = count(1)

        def watch(frame, event, function):
            writing = event == "c_call" and function.__name__ in (
                "write",
                "fsync",
                "replace",
                "unlink",
            )
            ours = "pyroimpute" in frame.f_code.co_filename or "pathlib" in frame.f_code.co_filename
            if writing and ours and "str." not in function.__qualname__ and next(calls) == moment:
                os.kill(os.getpid(), signal.SIGKILL)

        try:
            torch.set_num_threads(1)
            sys.setprofile(watch)
            main(list(map(str, words)), standalone_mode=False)
        finally:
            os._exit(0)
    return os.WIFSIGNALED(os.waitpid(child, 0)[1])


def contents(path):
    return (
        {k: v.tolist() for k, v in load_file(path).items()}
        if path.suffix == ".safetensors"
        else path.read_bytes()
    )


@pytest.mark.parametrize("name", ["model.safetensors", "out.csv", "out.npy", "out.png"])
def test_a_kill_leaves_the_earlier_file_or_the_whole_new_one(inputs, name):
    out, words, found = Path(name), (*COMMANDS[name], "--out", name), []
    for moment in count(1):
        out.write_bytes(b"earlier")
        killed = killed_at(moment, words)
        if Path(f"{name}.resume").exists():
            assert load_file(f"{name}.resume")
        found.append(None if out.read_bytes() == b"earlier" else contents(out))
        if not killed:
            break
    assert found[0] is None and found[-2] is not None
    assert all(each in (None, found[-1]) for each in found)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_full_disk_leaves_the_earlier_file(run, inputs, name):
    Path(name).write_bytes(b"earlier")
    before, limits = set(Path().iterdir()), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        said = run(*COMMANDS[name], "--out", name, fails=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "Cannot write" in said
    assert (Path(name).read_bytes(), set(Path().iterdir())) == (b"earlier", before)


@pytest.mark.parametrize(("size", "update"), [("small", 5), ("large", 5), ("large", 8)])
def test_a_resumed_table_ends_as_an_unbroken_run_does(run, inputs, monkeypatch, size, update):
    words = ("train", "--data", "in.csv", "--steps", 3, "--size", size, "--ignore", "years")
    run(*words, "--out", "unbroken.safetensors")
    step, calls = Soap.__call__, count(1)

    def interrupted(self, params):
        if next(calls) == update:
            signal.raise_signal(signal.SIGINT)
        step(self, params)

    monkeypatch.setattr(Soap, "__call__", interrupted)
    run(*words, fails=True)
    run(*words, "--resume")
    resumed, unbroken = load_file("model.safetensors"), load_file("unbroken.safetensors")
    torch.testing.assert_close(resumed, unbroken, atol=0, rtol=0)


def test_threads_share_a_model_and_seeds_still_reproduce(
    mnist, digits, lower_half, table_model, holed
):
    def job(seed):
        return mnist.impute(digits[:4], lower_half, seed=seed), table_model.impute(holed, seed=seed)

    with ThreadPoolExecutor(4) as threads:
        together = list(threads.map(job, range(8)))
    for (images, table), (own_images, own_table) in zip(together, map(job, range(8)), strict=True):
        assert np.array_equal(images, own_images)
        assert table.equals(own_table)


def test_fits_in_threads_do_not_disturb_each_other():
    x = np.random.default_rng(0).normal(size=(30, 3))

    def job(seed):
        return pyroimpute.fit(x, steps=5, seed=seed).best_guess(x, x > 1)

    with ThreadPoolExecutor(3) as threads:
        assert np.array_equal(list(threads.map(job, range(3))), list(map(job, range(3))))


def test_parts_are_independent_and_survive_pickling(table_model, holed):
    copy = pickle.loads(pickle.dumps(table_model))
    first, again, second = (copy.impute_part(holed, seed=3, part=part) for part in (0, 0, 1))
    assert first.equals(again) and first.equals(table_model.impute(holed, seed=3))
    assert (first.price != second.price)[holed.price.isna()].mean() > 0.9


WORKER = """
import os, sys
from pyroimpute import api
from pyroimpute.cli import main
from safetensors.torch import save_file

fit_model = api.fit_model
def and_keep(*given, **named):
    model = fit_model(*given, **named)
    save_file({k: v.clone() for k, v in model.state_dict().items()}, "rank" + os.environ["RANK"])
    return model
api.fit_model = and_keep
main(sys.argv[1:])
"""


@pytest.mark.parametrize("data", ["in.csv", "in.npy"])
def test_two_processes_train_one_model(run, survey, digits, data):
    survey.to_csv("in.csv", index=False)
    np.save("in.npy", digits[..., ::3, ::3])
    Path("worker.py").write_text(WORKER)
    words = ["train", "--data", data, "--steps", "40", "--device", "cpu"]
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--standalone",
        "--local-addr=127.0.0.1",
    ]
    said = subprocess.run(
        [*launcher, "worker.py", *words], capture_output=True, text=True, timeout=200
    )
    assert said.stderr.count("Saved model.safetensors") == 1, said.stderr
    torch.testing.assert_close(load_file("rank0"), load_file("rank1"), atol=0, rtol=0)
    assert [path.name for path in Path().glob("*.safetensors*")] == ["model.safetensors"]
    run(*words, "--out", "alone.safetensors")
    two, one = (
        pyroimpute.load(f"{name}.safetensors").model.history[1] for name in ("model", "alone")
    )
    assert two.validation["validation"] == pytest.approx(one.validation["validation"], rel=0.1)


@pytest.mark.parametrize(
    "path",
    [
        "members",
        "full.latent_dim",
        "partial.flow_depth",
        "partial.mean_latents",
        "partial.networks.hidden",
        "full.networks.encoder_blocks.1",
        "schema.shape.2",
    ],
)
def test_absurd_sizes_are_refused_before_anything_is_built(path, monkeypatch):
    with safe_open(model_path("mnist"), "pt") as file:
        metadata = file.metadata()
    part = settings = json.loads(metadata["settings"])
    *way, last = (int(key) if key.isdigit() else key for key in path.split("."))
    for key in way:
        part = part[key]
    part[last] = 10**9
    save_file(
        {"weight": torch.ones(1)}, "m.safetensors", metadata | {"settings": json.dumps(settings)}
    )
    monkeypatch.setattr(torch.nn.Module, "__init__", lambda self: pytest.fail("built a module"))
    name = way[-1] if isinstance(last, int) else last
    with pytest.raises(pyroimpute.ModelFileError, match=rf"settings: Expected `int` <= .*{name}"):
        pyroimpute.load("m.safetensors")

"""Imports Fish Speech's code from a Git checkout. A process can hold only one revision of it."""

from __future__ import annotations

import atexit
import importlib
import logging
import os
import subprocess
import sys
import tempfile
import types
import warnings
from pathlib import Path
from typing import Any

import tools

REVISIONS = {"1.5": "v1.5.1", "s2": "3dd1f85", "agent": "v1.4.3"}


def unpack(checkout: Path, generation: str) -> Path:
    """The files of a generation's revision, until this process ends."""
    folder = tempfile.TemporaryDirectory()
    atexit.register(folder.cleanup)
    files = subprocess.check_output(["git", "-C", checkout, "archive", REVISIONS[generation]])
    subprocess.run(["tar", "-x", "-C", folder.name], input=files, check=True)
    return Path(folder.name)


class Makers:
    def __init__(self, checkout: Path, generation: str) -> None:
        os.environ["LOGURU_LEVEL"] = "WARNING"
        warnings.simplefilter("ignore", FutureWarning)
        self.generation, self.root = generation, unpack(checkout, generation)
        sys.path.insert(0, str(self.root))
        # The makers have a package named `tools` too, which ours would hide.
        tools.__path__.append(str(self.root / "tools"))
        # The real package imports the whole training stack, for the sake of a logger.
        utilities: Any = types.ModuleType("fish_speech.utils")
        utilities.__path__ = [str(self.root / "fish_speech/utils")]
        utilities.RankedLogger = lambda name, **_: logging.getLogger(name)
        sys.modules[utilities.__name__] = utilities
        self.llama: Any = importlib.import_module("fish_speech.models.text2semantic.llama")
        self.conversation: Any = importlib.import_module("fish_speech.conversation")
        inference = (
            "tools.llama.generate" if generation == "agent" else "fish_speech.models.text2semantic.inference"
        )
        self.inference: Any = importlib.import_module(inference)
        vars(self.inference)["tqdm"] = lambda steps, **_: steps

    def codec(self, changes: dict[str, Any]) -> Any:
        from hydra.utils import instantiate
        from omegaconf import OmegaConf

        name = "modded_dac_vq" if self.generation == "s2" else "firefly_gan_vq"
        settings = OmegaConf.load(self.root / f"fish_speech/configs/{name}.yaml")
        for key, value in changes.items():
            OmegaConf.update(settings, key, value)
        return instantiate(settings).eval()

    def model(self, folder: Path, precision: Any) -> Any:
        model = self.llama.BaseTransformer.from_pretrained(str(folder), load_weights=True)
        model = model.to(dtype=precision).eval()
        model.setup_caches(1, model.config.max_seq_len, precision)
        model._cache_setup_done = True
        return model

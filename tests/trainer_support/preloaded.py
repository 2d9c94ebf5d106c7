"""What the fork server imports, in the environment that the trainer would set for itself."""

import gc
import importlib
import os

os.environ |= {
    "OMP_NUM_THREADS": "1",
    "TRANSFORMERS_VERBOSITY": "error",
    "TORCH_CPP_LOG_LEVEL": "ERROR",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
}
gc.disable()  # What is imported lives for ever, so a search for garbage would waste time.
for name in (
    "tuneup_trainer.training.job",
    "tuneup_trainer.storage.bucket",
    "transformers.models.llama.modeling_llama",
    "torch.distributed.fsdp",
    "torch.distributed.run",
    "tuneup_trainer.cli.main",
):
    importlib.import_module(name)
importlib.import_module("tuneup_trainer.model.quiet_import").import_bitsandbytes_offline()
gc.freeze()
gc.enable()

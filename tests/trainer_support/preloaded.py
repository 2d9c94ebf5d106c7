"""What the fork server imports, in the environment that the trainer would set for itself."""

import importlib
import os

os.environ |= {
    "OMP_NUM_THREADS": "1",
    "TRANSFORMERS_VERBOSITY": "error",
    "TORCH_CPP_LOG_LEVEL": "ERROR",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
}
for name in (
    "tuneup_trainer.training.job",
    "tuneup_trainer.storage.bucket",
    "transformers.models.llama.modeling_llama",
    "torch.distributed.fsdp",
):
    importlib.import_module(name)
importlib.import_module("tuneup_trainer.model.quiet_import").import_bitsandbytes_offline()

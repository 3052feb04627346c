"""Takes a run's adapter away, as a PEFT folder with a model card."""

ADAPTER, ADAPTER_CONFIG = "adapter_model.safetensors", "adapter_config.json"
# Subfolders: a bundled base model, which is on no hub; and the files as Tinker gave them.
BASE_FOLDER, TINKER_FOLDER = "base", "tinker"

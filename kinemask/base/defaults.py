"""Names and defaults that menus and help need before any heavy library loads."""

from pathlib import Path

NANO = "nano"  # names the bundled backbone and its ControlNet alike
NANO_FOLDER = Path(__file__).parents[1] / NANO
SAM2_MODELS = tuple(f"facebook/sam2.1-hiera-{size}" for size in ("tiny", "small", "base-plus", "large"))
BACKBONES = ("zai-org/CogVideoX-5b-I2V", "Wan-AI/Wan2.2-TI2V-5B-Diffusers", "nvidia/Cosmos-Predict2.5-2B")
REVISIONS = {BACKBONES[2]: "diffusers/base/post-trained"}  # where the main branch is not in diffusers' layout
PRECISIONS = ("auto", "bfloat16", "float16", "float32", "float8")
ATTENTIONS = ("torch", "sage")
QUALITIES = ("reference", "fast")
SIGNALS = ("velocity-mask", "point-force")
HOST_SIGNALS = (*SIGNALS, "goal-force")  # Goal Force runs only on ComfyUI's own Wan 14B
CONTROL_VIDEOS = ("vace", "depth", "spots", "trails")
CONTROL_WEIGHT = 0.5
EVENT_MODEL = "gpt-6.2-sol"
DRAFT_FRAMES = 49
WEIGHT_SUFFIXES = (".safetensors", ".pt", ".pth")

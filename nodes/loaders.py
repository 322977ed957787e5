"""The loaders. They check a model and read none of its weights, so a mistake anywhere in a graph shows at once."""

from typing import Any

from ..kinemask.base import defaults
from ..kinemask.errors import KineMaskError
from . import host, models, wires

FROM_FILE = "from the file"
PRECISION_INPUT = (
    list(defaults.PRECISIONS),
    {"tooltip": "Auto suits the device. float8 rounds more to go faster, and needs torchao and an RTX 40 or later."},
)
KERNEL_INPUTS = {
    "compile": (
        "BOOLEAN",
        {"default": False, "tooltip": "Compile the blocks, for faster steps after a slow first one. It needs Triton."},
    ),
    "attention": (list(defaults.ATTENTIONS), {"tooltip": "sage rounds more to go faster, and needs SageAttention."}),
}


def _found(menu: models.ModelMenu, name: str | None) -> bool | str:
    """True, or the refusal, as the host wants it when a job is queued."""
    try:
        if name is not None:
            menu.find(str(name))
    except KineMaskError as error:
        return str(error)
    return True


class _Loader(wires.Node):
    MENU: models.ModelMenu

    @classmethod
    def VALIDATE_INPUTS(cls, model: str | None = None) -> bool | str:
        """Replaces the host's check against the menu, which refuses a name saved on Windows."""
        return _found(cls.MENU, model)

    @classmethod
    def IS_CHANGED(cls, model: str | None = None, **_: Any) -> str:
        return cls.MENU.stamp(model) if model else ""


class LoadSAM2(_Loader):
    TITLE = "Load SAM2"
    DESCRIPTION = "The model that turns an arrow's tail into an object's mask."
    MENU = models.SAM2
    RETURN_TYPES = (wires.SAM2,)
    RETURN_NAMES = ("sam2",)

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        tooltip = "A facebook/ name is downloaded on first use. Files come from models/sam2."
        return {"required": {"model": (cls.MENU.names(), {"tooltip": tooltip})}}

    def run(self, model: str) -> tuple[Any]:
        return (models.segmenter(model),)


class LoadBackbone(_Loader):
    TITLE = "Load Backbone"
    DESCRIPTION = "The frozen video model, with its text encoder and VAE."
    MENU = models.BACKBONES
    RETURN_TYPES = (wires.BACKBONE,)
    RETURN_NAMES = ("backbone",)

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        model = "A name with an owner (21 to 34 GB) downloads on first use. nano is a toy, not for photographs."
        required = {"model": (cls.MENU.names(), {"tooltip": model}), "precision": PRECISION_INPUT}
        return {"required": required, "optional": KERNEL_INPUTS}

    def run(self, model: str, precision: str, compile: bool = False, attention: str = "torch") -> tuple[Any]:
        from ..kinemask.backbones import open_backbone

        return (
            open_backbone(self.MENU.find(model), precision, host.HostRuntime(), compile=compile, attention=attention),
        )


class LoadBackboneFiles(wires.Node):
    TITLE = "Load Backbone Files"
    DESCRIPTION = "The frozen video model, from the single files that ComfyUI's own loaders read. Nothing downloads."
    RETURN_TYPES = (wires.BACKBONE,)
    RETURN_NAMES = ("backbone",)

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        menus = {
            name: (menu.names(), {"tooltip": f"A file in models/{menu.folder}. This node's help says which."})
            for name, menu in models.BACKBONE_FILES.items()
        }
        return {"required": menus | {"precision": PRECISION_INPUT}, "optional": KERNEL_INPUTS}

    @classmethod
    def VALIDATE_INPUTS(
        cls, diffusion_model: str | None = None, vae: str | None = None, text_encoder: str | None = None
    ) -> bool | str:
        results = map(_found, models.BACKBONE_FILES.values(), (diffusion_model, vae, text_encoder))
        return next((result for result in results if result is not True), True)

    @classmethod
    def IS_CHANGED(cls, **names: str) -> str:
        return repr([menu.stamp(names[name]) for name, menu in models.BACKBONE_FILES.items() if names.get(name)])

    def run(
        self,
        diffusion_model: str,
        vae: str,
        text_encoder: str,
        precision: str,
        compile: bool = False,
        attention: str = "torch",
    ) -> tuple[Any]:
        from ..kinemask.backbones import open_backbone_files

        menus, runtime = models.BACKBONE_FILES, host.HostRuntime()
        files = (
            menus["diffusion_model"].find(diffusion_model),
            menus["vae"].find(vae),
            menus["text_encoder"].find(text_encoder),
        )
        return (open_backbone_files(*files, precision, runtime, compile=compile, attention=attention),)


class LoadControlNet(_Loader):
    TITLE = "Load ControlNet"
    DESCRIPTION = "The trained network that makes the backbone follow the arrows."
    MENU = models.CONTROLNETS
    RETURN_TYPES = (wires.CONTROLNET,)
    RETURN_NAMES = ("controlnet",)

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        model = "A file in models/controlnet. nano suits the nano backbone. With none, the arrows do not steer."
        signal = "What the file was trained on. KineMask's own files say so themselves."
        return {
            "required": {
                "model": (cls.MENU.names(), {"tooltip": model}),
                "signal": ([FROM_FILE, *defaults.HOST_SIGNALS], {"tooltip": signal}),
            }
        }

    def run(self, model: str, signal: str) -> tuple[Any]:
        if model == models.NO_CONTROLNET:
            return (None,)
        from ..kinemask.controlnet import open_controlnet

        return (open_controlnet(self.MENU.find(model), None if signal == FROM_FILE else signal),)

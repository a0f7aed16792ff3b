"""Each decoder's reference on Transformers and PEFT."""

from .cua_s1 import CuaS1
from .d3 import D3
from .decider_torch import DeciderTorch
from .decoder import DecoderReference
from .jemm import Jemm
from .jev_vl import JevVl
from .kev import Kev
from .lfm2 import Lfm2
from .nimble import Nimble
from .omnijev import OmniJev
from .open_jev import OpenJev
from .qwen35 import ZeroShotQwen
from .scorer import Scorer
from .valen import Valen

# By the first word of a short name.
CLASSES: dict[str, type[DecoderReference] | type[Scorer]] = {
    "cua": CuaS1,
    "d3": D3,
    "decider": DeciderTorch,
    "jemm": Jemm,
    "jev": JevVl,
    "kev": Kev,
    "lfm2.5": Lfm2,
    "nimble": Nimble,
    "omnijev": OmniJev,
    "open": OpenJev,
    "qwen3.5": ZeroShotQwen,
    "valen": Valen,
}


def reference_class(name: str) -> type[DecoderReference] | type[Scorer]:
    return CLASSES[name.partition("-")[0]]

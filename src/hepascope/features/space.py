"""What is known of how features were made, so that unlike features are never mixed."""

from hepascope.features.catalogue import Encoder
from hepascope.settings import BagSource, Strict
from hepascope.store.fingerprint import fingerprint

_BAGS_IN_WORDS = {"tiles": "tiles", "meso": "the meso view of windows", "both-views": "both views of windows"}


class FeatureSpace(Strict):
    """Other tools state little, so every fact but the width may be unknown."""

    width: int
    encoder: str | None = None
    identity: str | None = None  # of weights, pooling and normalisation; only Hepascope's own files have it
    tile_px: int | None = None
    tile_um: float | None = None
    magnification: float | None = None
    bag: BagSource = "tiles"
    normalised: bool = False  # in stain, by Hepascope

    def mismatch(self, other: FeatureSpace) -> str | None:
        """How `other` differs, in words, or None if nothing that both state differs."""
        if self.bag != other.bag:
            return f"{_BAGS_IN_WORDS[other.bag]} against {_BAGS_IN_WORDS[self.bag]}"
        if self.width != other.width:
            return f"{other.width} values per tile against {self.width}"
        if self.identity != other.identity:
            return f"{other.origin} against {self.origin}"
        if self.normalised != other.normalised:
            return "normalised tiles against raw ones" if other.normalised else "raw tiles against normalised ones"
        # One checkpoint can go by several names, so a name counts only where nothing better is known.
        facts = {"tile_px": "tile side in pixels", "tile_um": "tile side in µm", "magnification": "magnification"}
        for key, words in (facts if self.identity else {"encoder": "encoder"} | facts).items():
            ours, theirs = getattr(self, key), getattr(other, key)
            if None not in (ours, theirs) and ours != theirs:
                return f"{words} {theirs} against {ours}"
        return None

    @property
    def origin(self) -> str:
        if self.identity:
            return f"Hepascope's {self.encoder} ({self.identity[:8]})"
        return f"another tool's {self.encoder or 'unnamed encoder'}"


def encoder_identity(encoder: Encoder) -> str:
    return fingerprint(encoder.library, encoder.weights_digest, encoder.pooling, encoder.mean, encoder.std)

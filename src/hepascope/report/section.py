"""A part of the report that only some studies have."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure


@dataclass(frozen=True)
class Section:
    """Its template sees `facts`, `tables`, `wording`, and `figures` and `pictures` as addresses for <img>.

    Names become file names, and so must differ from every other section's.
    """

    template: str
    facts: Mapping[str, Any] = field(default_factory=dict)
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    figures: Mapping[str, Figure] = field(default_factory=dict)
    pictures: Mapping[str, np.ndarray] = field(default_factory=dict)  # RGB uint8

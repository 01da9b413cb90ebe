"""DuXplore: a network on the tissue map, a network on sampled tiles, and the head that fuses them."""

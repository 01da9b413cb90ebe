"""ARGUS: two fields of view and a cell graph for each window, fused by a transformer."""

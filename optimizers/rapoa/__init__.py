"""RAPOA: its two protocols, its proposers and hindsight."""

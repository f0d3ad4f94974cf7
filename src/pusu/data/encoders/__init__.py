"""One encoder for each column kind: raw cells become the typed arrays of a `FeatureBatch`."""

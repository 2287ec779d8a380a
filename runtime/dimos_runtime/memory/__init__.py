"""Memory2 recordings, in DimOS's schema."""

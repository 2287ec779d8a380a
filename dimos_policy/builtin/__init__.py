"""Our own benchmarks, declared as any plugin's would be."""

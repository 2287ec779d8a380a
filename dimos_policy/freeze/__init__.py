"""From source to a sealed artifact: the stub, the type gate and sealing."""

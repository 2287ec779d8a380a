"""Cases: questions about recordings and images, and agents that drive a simulation."""

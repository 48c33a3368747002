"""CPU, CUDA and NPU: what differs between them, and what this machine has. No framework is imported here."""

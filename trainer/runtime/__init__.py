"""How a process runs a network: device, precision, compiling, memory, ranks and signals."""

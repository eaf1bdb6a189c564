"""Benchmarks against the peers, on the CPU or a GPU. See `python -m benchmarks --help`."""

import os

# JAX shares the card with PyTorch.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# CUPTI, which times the device, does not report the kernels inside a CUDA graph reliably.
os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --xla_gpu_enable_command_buffer="
# Rows already compile side by side.
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")

# The package with the real PyTorch, diffusers and transformers. ONLY="word ..." runs the tests with such a name.
PYTORCH_TESTS = HF_HUB_OFFLINE=1 OMP_NUM_THREADS=1 \
    PYTHONPATH="$(abspath $(PACKAGE)):$(ROOT)/tests/python:$(ROOT)/examples/python" \
    tests/tools/no-network $(PYTHON) -B tests/pytorch/run.py

.PHONY: test-pytorch test-pytorch-gpu
test-pytorch: python
	@$(PYTORCH_TESTS) $(ONLY)

# `make test-gpu` runs this where $(PYTHON) has PyTorch.
test-pytorch-gpu: python
	@PYTORCH_NVML_BASED_CUDA_CHECK=1 $(PYTORCH_TESTS) --gpu $(ONLY)

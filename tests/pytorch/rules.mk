# The package with the real PyTorch, diffusers and transformers. ONLY="word ..." runs the tests with such a name.
# One of them starts gloo, which listens, so they run in a network of their own.
PYTORCH_TESTS = HF_HUB_OFFLINE=1 OMP_NUM_THREADS=1 \
    PYTHONPATH="$(abspath $(PACKAGE)):$(ROOT)/tests/python:$(ROOT)/examples/python" \
    $(1) $(PYTHON) -B tests/pytorch/run.py

.PHONY: test-pytorch test-pytorch-gpu
test-pytorch: python
	@$(call PYTORCH_TESTS,tests/tools/no-network) $(ONLY)

test-gpu: test-pytorch-gpu
test-pytorch-gpu:
	@if $(PYTHON) -c 'import sys, torch; sys.exit(not torch.cuda.is_available())' 2>/dev/null; then \
	    $(MAKE) -s python && PYTORCH_NVML_BASED_CUDA_CHECK=1 $(call PYTORCH_TESTS) --gpu $(ONLY); \
	else \
	    echo 'Skipping the tests of PyTorch on a GPU: set PYTHON to a Python whose PyTorch can use CUDA.'; \
	fi

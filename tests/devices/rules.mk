# The vendors' runtimes: against stand-ins in `make test`, against real packages in `make test-interop`, and
# on a GPU in `make test-gpu`.
DEVICES = $(BUILD)/tests/devices
STANDINS = $(abspath $(DEVICES))/standin
STANDIN_LIBRARIES = $(addprefix $(STANDINS)/,libcuda.so.1 libcupti.so.13 libamdhip64.so.6 libamdhip64.so.7 \
    libascendcl.so libmsprofiler.so libze_loader.so.1 libOpenCL.so.1 \
    renamed_hip.so old_cupti.so old_ascend.so old_level_zero.so old_opencl.so)
RIG = $(addprefix $(DEVICES)/,rig.o standin/machine.o standin/gpu.o)
STANDIN_TESTS = $(addprefix $(DEVICES)/,per_thread.o gpu_test.o contexts_test.o bound_test.o capture_test.o kernels_test.o \
    cupti_test.o launchers_test.o)
STANDIN_FLAGS = -O0 -DSTAGETIMER_CUDA -DSTAGETIMER_EXTERN -Itests/devices/standin -DSTANDINS='"$(STANDINS)"'
# The old kind of search path comes before LD_LIBRARY_PATH, and holds for a sanitizer's dlopen too.
STANDIN_LINK = -rdynamic -Wl,--disable-new-dtags,-rpath,$(STANDINS),--wrap=dlopen,--wrap=access,--wrap=clock_gettime -ldl

# The stand-ins are ELF libraries with the vendors' Linux names.
ifeq ($(shell uname),Linux)
TESTS += $(DEVICES)/standins
endif

$(RIG) $(STANDIN_TESTS): FLAGS = $(STANDIN_FLAGS)
$(DEVICES)/rig.o: FLAGS += -DSTAGETIMER_IMPLEMENTATION
$(RIG) $(STANDIN_TESTS): tests/devices/rig.h $(wildcard tests/devices/standin/*.h)
$(DEVICES)/kernels_test.o $(DEVICES)/cupti_test.o: tests/devices/finding.h
$(DEVICES)/standins: $(RIG) $(STANDIN_TESTS) $(FIXTURES) $(STANDIN_LIBRARIES)
	$(COMPILE) $(filter %.o,$^) -o $@ $(LDFLAGS) $(STANDIN_LINK)

$(STANDINS)/libcuda.so.1: tests/devices/standin/driver.c
$(STANDINS)/libamdhip64.so.6 $(STANDINS)/libamdhip64.so.7 $(STANDINS)/renamed_hip.so: tests/devices/standin/gpu.c
$(STANDINS)/libascendcl.so $(STANDINS)/old_ascend.so: tests/devices/standin/ascend.c
$(STANDINS)/libcupti.so.13 $(STANDINS)/old_cupti.so: tests/devices/standin/cupti.c
$(STANDINS)/libmsprofiler.so: tests/devices/standin/msprofiler.c
$(STANDINS)/libze_loader.so.1 $(STANDINS)/old_level_zero.so: tests/devices/standin/level_zero.c
$(STANDINS)/libOpenCL.so.1 $(STANDINS)/old_opencl.so: tests/devices/standin/opencl.c
$(STANDIN_LIBRARIES): tests/devices/standin/machine.h
	@mkdir -p $(@D)
	$(COMPILE) -O0 -DHIP_MAJOR=$(if $(filter %.6,$@),6,7) $(if $(filter old_%,$(@F)),-DOLD) -fPIC -shared \
	    -Wl,-soname,$(@F) $(filter %.c,$^) -o $@ $(LDFLAGS)

# The files of a profile with found kernels, in their real readers.
INTEROP_TESTS += tests/devices/kernels.sh
tests/devices/kernels.sh: | $(DEVICES)/kernels_profile $(BUILD)/stagetimer

$(DEVICES)/kernels_profile.o: FLAGS = $(STANDIN_FLAGS)
$(DEVICES)/kernels_profile.o: tests/devices/rig.h $(wildcard tests/devices/standin/*.h)
$(DEVICES)/kernels_profile: $(DEVICES)/kernels_profile.o $(RIG) $(FIXTURES) $(STANDIN_LIBRARIES)
	$(COMPILE) $(filter %.o,$^) -o $@ $(LDFLAGS) $(STANDIN_LINK)

# OpenCL. Without HWLOC_COMPONENTS, PoCL's search for the machine's layout tries to reach X displays.
export HWLOC_COMPONENTS ?= -gl
OPENCL_PROGRAMS = $(DEVICES)/opencl_test $(DEVICES)/xpu_profile $(BUILD)/bench/devices/opencl
INTEROP_TESTS += $(DEVICES)/opencl_test tests/devices/opencl.sh

$(OPENCL_PROGRAMS) $(BUILD)/examples/opencl: LIBS = -lOpenCL -ldl
$(OPENCL_PROGRAMS): $(DEVICES)/kernels.o
$(OPENCL_PROGRAMS) $(DEVICES)/kernels.o: tests/devices/kernels.h
$(DEVICES)/opencl_test: $(FIXTURES)
$(BUILD)/bench/devices/opencl: bench/measure.h
tests/devices/opencl.sh: | $(DEVICES)/xpu_profile $(BUILD)/examples/opencl

.PHONY: run-opencl bench-devices run-cuda cuda-home test-gpu
run-opencl: $(BUILD)/examples/opencl
	@$<

bench: bench-devices
bench-devices: stagetimer.h
	@mkdir -p $(BUILD)
	@if echo 'int main(void) { return !has_opencl_device(); }' | $(CC) -include tests/devices/kernels.h \
	    tests/devices/kernels.c -x c - -o $(BUILD)/probe-opencl $(LDFLAGS) -lOpenCL 2>/dev/null && \
	    $(BUILD)/probe-opencl; then \
	    $(MAKE) -s $(BUILD)/bench/devices/opencl && $(BUILD)/bench/devices/opencl; \
	else \
	    echo 'Skipping the device benchmark: it needs OpenCL (Debian: ocl-icd-opencl-dev pocl-opencl-icd).'; \
	fi

# Metal's stand-in is found in the program itself.
INTEROP_TESTS += $(DEVICES)/metal_test

$(DEVICES)/standin/metal.o: tests/devices/standin/metal.m tests/devices/standin/metal.h
	@mkdir -p $(@D)
	gcc -std=gnu99 $$(gnustep-config --objc-flags) -c $< -o $@

$(DEVICES)/metal_test: $(DEVICES)/standin/metal.o $(FIXTURES)
$(DEVICES)/metal_test: LIBS = -rdynamic -ldl $$(gnustep-config --base-libs)

# CUDA. The programs that need a GPU are built, though not run, by `make test-interop`.
export NVCC ?= nvcc
ifndef CUDA_HOME
# nvcc is asked for its toolkit, since the one on the PATH may be a wrapper script that lies elsewhere.
CUDA_HOME := $(realpath $(shell $(NVCC) --dryrun -x cu -E /dev/null 2>&1 | sed -n 's/^.. TOP=//p'))
endif
export CUDA_HOME
NVCCFLAGS ?= -O2
CUDA_PROGRAMS = $(BUILD)/examples/cuda $(DEVICES)/cuda_test $(BUILD)/bench/devices/cuda
INTEROP_TESTS += tests/devices/vendors.sh

$(DEVICES)/every_device: FLAGS = -DSTAGETIMER_CUDA -isystem $(CUDA_HOME)/include
$(DEVICES)/every_device: LIBS = -L$(CUDA_HOME)/lib64 -Wl,-rpath,$(CUDA_HOME)/lib64 -lcudart -ldl
$(DEVICES)/cuda_test: $(FIXTURES)
$(DEVICES)/cuda_test $(BUILD)/bench/devices/cuda: tests/devices/spin.h
$(CUDA_PROGRAMS): $(BUILD)/%: %.cu stagetimer.h
	@mkdir -p $(@D)
	$(NVCC) -DSTAGETIMER_CUDA -I. -Xcompiler -Wall,-Wextra $(if $(WERROR),-Werror all-warnings) $(NVCCFLAGS) \
	    $(filter %.cu %.o,$^) -o $@ -ldl
tests/devices/vendors.sh: | $(DEVICES)/every_device $(CUDA_PROGRAMS)

cuda-home:
	@echo '$(or $(CUDA_HOME),$(error $(NVCC) is missing or names no toolkit; set NVCC or CUDA_HOME))'

# What runs on a GPU is built apart, for the GPU that is there, and finds the toolkit's CUPTI.
NEED_GPU = nvidia-smi -L || { echo 'make $@ needs an NVIDIA GPU and its driver.'; exit 1; }
FOR_GPU = -s BUILD=$(BUILD)/gpu NVCCFLAGS='$(NVCCFLAGS) -arch=native'
FIND_CUPTI = export LD_LIBRARY_PATH=$${LD_LIBRARY_PATH:+$$LD_LIBRARY_PATH:}$(CUDA_HOME)/extras/CUPTI/lib64:$(CUDA_HOME)/lib64

run-cuda:
	@$(NEED_GPU)
	@$(MAKE) $(FOR_GPU) $(BUILD)/gpu/examples/cuda
	@$(FIND_CUPTI); $(BUILD)/gpu/examples/cuda

# The figures are printed even if a test fails.
GPU_PROGRAMS = $(addprefix $(BUILD)/gpu/,tests/devices/cuda_test bench/devices/cuda)
test-gpu:
	@$(NEED_GPU)
	@$(MAKE) $(FOR_GPU) $(GPU_PROGRAMS)
	@$(FIND_CUPTI); tests/support/run $(word 1,$(GPU_PROGRAMS)); status=$$?; \
	    $(word 2,$(GPU_PROGRAMS)) $(BUILD)/gpu/profiles && exit $$status

# Measures, dumps from signal handlers, and the metrics in a real Prometheus. They read Linux's own figures.
ifeq ($(shell uname),Linux)
SERVING = $(BUILD)/tests/serving
SERVING_HEADERS = stagetimer.h tests/serving/kernel.h $(wildcard tests/support/*.h)

$(SERVING)/%.o: FLAGS = -O0 -U_FORTIFY_SOURCE $(if $(filter on_kernel.o,$(@F)),,-DSTAGETIMER_EXTERN)
$(SERVING)/long_storm.o: FLAGS = -DSTAGETIMER_EXTERN -DSTORM_DUMPS=10000
$(SERVING)/optimized.o: FLAGS =
$(patsubst %,$(SERVING)/%.o,kernel on_kernel measures_test signals_test streams): $(SERVING_HEADERS)
$(SERVING)/fixtures.o: tests/support/fixtures.c $(SERVING_HEADERS)
$(SERVING)/long_storm.o: tests/serving/signals_test.c $(SERVING_HEADERS)
$(SERVING)/optimized.o: tests/support/implementation.c stagetimer.h
$(SERVING)/fixtures.o $(SERVING)/long_storm.o $(SERVING)/optimized.o:
	@mkdir -p $(@D)
	$(COMPILE) $(FLAGS) -c $(filter %.c,$^) -o $@

$(SERVING)/stand_in: $(patsubst %,$(SERVING)/%.o,measures_test signals_test on_kernel kernel fixtures) $(HARNESS)
$(SERVING)/real: $(patsubst %,$(SERVING)/%.o,causes_test long_storm optimized kernel fixtures) $(HARNESS)
$(SERVING)/server: $(SERVING)/server.o $(SERVING)/optimized.o
$(SERVING)/streams: $(patsubst %,$(SERVING)/%.o,streams on_kernel kernel)
$(SERVING)/stand_in $(SERVING)/real $(SERVING)/server $(SERVING)/streams:
	$(COMPILE) $^ -o $@ $(LDFLAGS)

tests/serving/prometheus_test.py: | $(SERVING)/server $(SERVING)/streams
tests/serving/batching_test.py: | $(BUILD)/examples/batching
TESTS += $(SERVING)/stand_in
INTEROP_TESTS += $(SERVING)/real tests/serving/prometheus_test.py tests/serving/batching_test.py
endif

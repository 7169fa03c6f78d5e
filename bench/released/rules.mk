# EARLIER is the commit whose header this one is measured beside.
EARLIER ?= 4deb255
BESIDE = $(BUILD)/bench/$(EARLIER)

.PHONY: bench-released
bench-released: stagetimer.h
	@mkdir -p $(BESIDE) && git show $(EARLIER):stagetimer.h > $(BESIDE)/stagetimer.h
	$(COMPILE) -iquote $(BESIDE) -DCASES=released_cases -c bench/released/cases.c -o $(BESIDE)/released.o
	$(COMPILE) bench/released/cases.c bench/released/main.c $(BESIDE)/released.o -o $(BESIDE)/beside $(LDFLAGS)
	@cd $(BESIDE) && ./beside

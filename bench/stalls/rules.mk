$(BUILD)/bench/stalls/stalls: bench/stalls/stalls.c bench/stalls/jobs.c bench/stalls/jobs.h bench/measure.h
$(BUILD)/bench/stalls/scrape: bench/measure.h

.PHONY: bench-stalls
bench: bench-stalls
bench-stalls: $(BUILD)/bench/stalls/stalls $(BUILD)/bench/stalls/scrape
	@cd $(<D) && ./stalls && ./scrape

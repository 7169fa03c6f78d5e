#!/bin/sh
# Runs the model test with one seed after another, for $1 minutes or until one fails.
set -eu
end=$(($(date +%s) + $1 * 60))
first=${MODEL_SEED:-$(date +%s)}
seed=$first
while [ "$(date +%s)" -lt "$end" ]; do
    [ $((seed % 3)) = 0 ] && clock=TEST_CLOCK_HOOK=1 || clock=STAGETIMER_CLOCK=auto
    if ! output=$(env "$clock" MODEL_SEED="$seed" "$BUILT/tests/model/all" 2>&1); then
        printf '%s\nfailed with %s MODEL_SEED=%s\n' "$output" "$clock" "$seed"
        exit 1
    fi
    seed=$((seed + 1))
done
echo "seeds $first to $((seed - 1)) passed"

#!/bin/sh
# What --html writes. page_interop.py opens it in a browser.
# shellcheck source=tests/cli/common.sh
. "$ROOT/tests/cli/common.sh"

has_all() {
    for text; do has page "$text"; done
}

test_a_traces_page_has_its_stages_flames_steps_memory_and_ops() {
    exits 0 report "$SAMPLES/values.json" --html page
    has out 'Self time in all'
    has_all '>decode</td><td>1</td>' 'Flame graph of the device' '<title>gemm' 'step 2: 6.00 ms' \
        'host_bytes <small>highest 3.0 MiB' '<td class=left>matmul</td><td>5.0%</td>' '12.8k/s'
    has page "x='50.000%' y='22' width='50.000%' height='22'><title>decode"
}

test_a_logs_page_has_latency_and_distributions() {
    exits 0 report "$SAMPLES/values.jsonl" --html page
    has_all 'Latency over the run' "class='dots c0' d='M125 150h0'" "class='dots bad' d='M875 198h0'" \
        'Flux resolution=512' 'aria-label=' 'leaving out 1 incomplete request'
}

test_a_traces_stages_have_what_is_unaccounted_and_are_not_ops() {
    printf '{"ph":"X","cat":"%s","name":"%s","pid":1,"tid":1,"ts":%s,"dur":%s}\n' \
        stage load -9 0 stage forward 0 100 stage decode 10 70 op matmul 20 50 >file
    exits 0 report file --html page
    grep -m 1 padding-left:0px page | grep forward
    has page '(unaccounted)</td><td></td><td class=wide></td><td>30.00 µs</td><td class=wide>30.0%'
    sed -n '/<h2>Ops/,$p' page >ops
    has ops 'matmul</td><td>50.0%'
    fails grep -e forward -e decode ops
}

test_only_successful_requests_set_the_latency_axis() {
    log file 4 'ms = 99; if (n == 2) { outcome = "cancelled"; ms = 59999 }'
    exits 0 report file --html page
    has_all "class='dots c0' d='M125 0h0" "class='dots c5' d='M625 0h0'" 'cancelled (those at the top edge took up to 60.00 s)'
}

test_a_comparisons_page_has_both_sides() {
    log base 20 ''
    log new 20 'ms = 200'
    exits 1 compare base new --html -
    has err REGRESSION
    mv out page
    has_all '2 regressions' "class='solid base' d='M2 100v-88" "class='solid new' d='M977 100v88"
}

test_names_stay_text() {
    echo "[$(slice '<b>&\u001b' 0 5)]" >'<i>'
    exits 0 report '<i>' --html page
    has_all '&lt;b&gt;&amp;\u001b' '<h1>&lt;i&gt;</h1>'
    fails has page '<i>'
}

test_a_failed_run_leaves_no_page() {
    refuses 'no stage in common' compare "$SAMPLES/dump.json" "$SAMPLES/sglang-console.log" --html page
    [ ! -e page ]
    cp "$SAMPLES/dump.json" file
    refuses 'will not overwrite the input' compare file file --html file
}

check_all

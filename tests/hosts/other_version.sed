# Makes the header that a later version might be: other symbols, another layout number, and fields moved.
s/_v[0-9][0-9]*_/_v999_/g
s/\(STAGETIMER_LAYOUT_ = \)0x[0-9a-f]*/\10x57a6efff/
s/^ *uint32_t layout;/& char moved[200];/
s/^struct stagetimer_process_ {/& char moved[200];/
# A thread's record is found through its gate, which every version must therefore keep first.
s/^    stagetimer_gate_ gate;/& char moved[200];/

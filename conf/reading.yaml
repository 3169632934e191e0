# File settings of both commands. null means detection from the file; if that is ambiguous, an error names the setting.
format: null  # csv, parquet, jsonl, xlsx, npy, npz or libsvm; null uses the extension
encoding: null  # null is UTF-8, or what a byte-order mark declares
separator: null  # comma, tab, space or a character
quote: null  # double, single or none
sheet: null
skip: null  # lines above the table
footer: null  # rows to skip at the end, such as totals
header: null  # true or false
decimal: null  # point or comma
date_order: null  # dmy, mdy or ymd
missing: null  # the tokens for a missing value, instead of the defaults such as ? and NA
match_case: null  # true makes Yes and yes different categories
first_index: null  # of a LIBSVM file's features: 0 or 1

# Print the input without the lines of the block that is in the file named by `block`.
# This is agentd.projects.leases.markers.remove again, as a session has no Python.
# The caller adds one newline to the input, which is how a missing last one survives.

function bare(line) { sub(/[ \t\r]+$/, "", line); return line }

BEGIN {
    while ((getline line < block) > 0) ours[++size] = bare(line) ""
    bom = "\357\273\277"
}

{ text[NR] = $0; seen[NR] = bare($0) "" }

END {
    for (i = 1; size && i <= NR && !end; i++) {
        at = length(seen[i]) - length(ours[1])
        if (at >= 0 && substr(seen[i], at + 1) == ours[1]) {
            begin = i
            if (!lone_begin && (seen[i] == ours[1] || seen[i] == bom ours[1])) lone_begin = i
        } else if (seen[i] == ours[size]) {
            if (begin) end = i; else lone_end = i
        }
    }
    if (!end) { begin = lone_begin; end = begin ? 0 : lone_end }
    if (begin) {
        lead = substr(seen[begin], 1, length(seen[begin]) - length(ours[1]))
        seen[begin] = ours[1]
    }

    top = begin ? begin : 1; bottom = end ? end : NR; head = 1; tail = size
    while (begin && top <= bottom && head <= tail && seen[top] == ours[head]) { drop[top++]; head++ }
    while (end && top <= bottom && head <= tail && seen[bottom] == ours[tail]) { drop[bottom--]; tail-- }
    if (begin && end) {
        for (i = head; i <= tail; i++) missing[ours[i]]++
        for (i = top; i <= bottom; i++) if (missing[seen[i]]-- > 0) drop[i]
    }

    for (i = 1; i <= NR; i++) {
        if (i == begin) printf "%s", lead
        if (!(i in drop)) printf "%s%s", text[i], (i < NR ? "\n" : "")
    }
}

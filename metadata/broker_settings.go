package metadata

// longestGraceSQL is the longest of $1 and the --gc-grace of every running
// broker. Each counts on an object staying that long for its own reads.
const longestGraceSQL = `greatest($1::interval,
    (SELECT max((settings->>'gc_grace_ns')::bigint) / 1000 * interval '1 microsecond' FROM sessions WHERE NOT fenced))`

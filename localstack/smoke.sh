#!/bin/sh
# Sends records through the brokers, and reads them back from the brokers and from the bucket.
# It needs varve on PATH, and VARVE_BROKERS, VARVE_POSTGRES, VARVE_BUCKET and the bucket's credentials.
set -eu

topic="smoke-$(date +%s)-$$"
records=$(seq 1000)

fail() {
	echo "smoke test failed: $1" >&2
	exit 1
}

varve topic create "$topic" --partitions 4
trap 'varve topic delete "$topic"' EXIT

echo "$records" | varve produce "$topic"
[ "$(varve consume "$topic" | sort -n)" = "$records" ] || fail "the brokers gave back other records"

tries=60
until [ "$(varve replay "$topic" 2>/dev/null | sort -n)" = "$records" ]; do
	tries=$((tries - 1))
	if [ "$tries" -eq 0 ]; then
		varve replay "$topic" >/dev/null || true
		fail "the records did not reach the bucket in a minute"
	fi
	sleep 1
done

varve check --deep
echo "smoke test passed"

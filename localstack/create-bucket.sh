#!/bin/sh
# Creates the bucket. LocalStack runs this once it is ready, and accepts requests that are not signed.
exec curl -fsS --noproxy '*' -X PUT --data '' -H 'Content-Type:' http://127.0.0.1:4566/varve

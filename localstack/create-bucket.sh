#!/bin/sh
# LocalStack runs this once it is ready. It asks for no signature.
exec curl -fsS --noproxy '*' -X PUT --data '' -H 'Content-Type:' http://127.0.0.1:4566/varve

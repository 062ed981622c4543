#!/bin/sh
# A thumbnail that fits within 256 by 256 and keeps the picture's aspect. Needs a running server.
#
#     examples/thumbnail.sh examples/photos/dandelion.jpg thumbnail.jpg [URL]
set -eu
curl -sSf --data-binary "@$1" -H 'Accept: image/jpeg' -o "$2" \
    "${3:-http://localhost:8000}/v1/kernels/resize/run?x.mode=rgb&size=256&fit=within&interpolation=lanczos"

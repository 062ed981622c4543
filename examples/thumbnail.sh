#!/bin/sh
# A thumbnail that fits within 256 by 256 and keeps the picture's aspect. Needs a running server.
#
#     examples/thumbnail.sh examples/photos/dandelion.jpg thumbnail.jpg [URL]
set -eu
case "${2:-}" in
    *.png) type=png ;;
    *.webp) type=webp ;;
    *.jpg | *.jpeg) type=jpeg ;;
    *) echo "usage: $0 PICTURE THUMBNAIL.{jpg,png,webp} [URL]" >&2; exit 2 ;;
esac
resize="${3:-http://localhost:8000}/v1/kernels/resize"
params="size=256&fit=within&interpolation=lanczos"

# Only a picture with transparency takes alpha=true. JPEG cannot hold one, and the server says so.
verdict=$(curl -sS --data-binary "@$1" "$resize/validate?$params&alpha=true")
case "$verdict" in *'"valid":true'*) params="$params&alpha=true" ;; esac

reply=$(mktemp)
trap 'rm -f "$reply"' EXIT
if curl -sS --fail-with-body --data-binary "@$1" -H "Accept: image/$type" -o "$reply" "$resize/run?$params"; then
    cat "$reply" >"$2"
else
    printf '%s\n' "$(cat "$reply")" >&2
    exit 1
fi

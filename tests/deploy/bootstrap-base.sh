#!/bin/sh
# Usage: bootstrap-base.sh ARCH NAME
# Makes a stand-in for debian:bookworm-slim from this machine's apt sources, so that the image can
# be built where no image registry is reachable.
set -eu
arch=$1 name=$2
buildah inspect --type image "$name" >/dev/null 2>&1 && exit

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
sources=/etc/apt/sources.list.d/debian.sources
[ -f $sources ] || sources=/etc/apt/sources.list
mmdebstrap --quiet --mode=root --variant=apt --arch="$arch" bookworm "$work/root.tar" $sources

container=$(buildah from --arch "$arch" scratch)
buildah add --quiet "$container" "$work/root.tar" /
buildah config --arch "$arch" --env PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
buildah commit --quiet --rm "$container" "$name"

#!/usr/bin/env bash
# Builds the CPU image, runs a benchmark in it with no network, and checks the report on the host.
# Uses Docker or, with no engine, buildah and debootstrap as root. FRAMEWORKS and BASE may be set.
set -euo pipefail
trap 'echo "Line $LINENO of $0 failed: $BASH_COMMAND" >&2' ERR
cd "$(dirname "$0")/.."

frameworks=${FRAMEWORKS:-torch,onnxruntime}
image=localhost/ampbench-check
scratch=$(mktemp -d)
caller=$(id -u):$(id -g)
[ "$caller" != 0:0 ] || caller=4321:4321 # somebody whom the image does not know
build=(-f docker/Dockerfile -t "$image" --build-arg DEVICE=cpu --build-arg "FRAMEWORKS=$frameworks")
[ -z "${SSL_CERT_FILE:-}" ] || build+=(--secret "id=ca,src=$SSL_CERT_FILE")
install -d -o "${caller%:*}" "$scratch/results"

if docker info >/dev/null 2>&1; then
    trap 'rm -rf "$scratch"' EXIT
    docker build "${build[@]}" ${BASE:+--build-arg "BASE=$BASE"} .
    inside() {
        docker run --rm --network none --user "$caller" -v "$scratch/results:/results" "$image" "$@"
    }
else
    buildah=(buildah --root "$scratch/store" --runroot "$scratch/run" --storage-driver overlay)
    trap '"${buildah[@]}" rm --all >/dev/null; umount -q "$scratch/store/overlay" || true; rm -rf "$scratch"' EXIT
    if [ -z "${BASE:-}" ]; then
        mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p)
        debootstrap --variant=minbase bookworm "$scratch/root" "$mirror" >/dev/null
        base=$("${buildah[@]}" from scratch)
        "${buildah[@]}" add --quiet "$base" "$scratch/root" /
        "${buildah[@]}" config --env PATH=/usr/sbin:/usr/bin:/sbin:/bin "$base"
        BASE=$("${buildah[@]}" commit --quiet --rm "$base" localhost/base)
    fi
    "${buildah[@]}" build --isolation chroot "${build[@]}" --build-arg "BASE=$BASE" .
    container=$("${buildah[@]}" from "$image")
    # `buildah run` ignores the entry point, and a chroot has the host's network.
    entry=$("${buildah[@]}" inspect --type image --format '{{index .OCIv1.Config.Entrypoint 0}}' "$image")
    inside() {
        unshare --net "${buildah[@]}" run --isolation chroot --user "$caller" \
            -v "$scratch/results:/results" "$container" -- "$entry" "$@"
    }
fi

inside doctor -f "$frameworks"
inside run cnn -f "$frameworks" --mode infer -p fp32 --rounds 2 --seconds 0.5
grep -q 'cnn inference' "$scratch"/results/*/report.html
for framework in ${frameworks//,/ }; do
    [ "$framework" = all ] || grep -q ",$framework,.*,ok," "$scratch"/results/*/summary.csv
done
test -s "$scratch"/results/*/plots/speedup.png
test -z "$(find "$scratch/results" ! -uid "${caller%:*}")"
if inside run cnn --device cuda 2>"$scratch/refusal"; then exit 1; fi
grep 'No NVIDIA GPU can be used.*--gpus all' "$scratch/refusal"
echo "The image ran a benchmark, and its report is on the host."

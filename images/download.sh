# download.sh AMD64_NAME ARM64_NAME FILE: fetches $URL, with this machine's name in place of {arch}, and verifies it.
set -eu

case $(uname -m) in
    x86_64) arch=$1 expected=$SHA256_AMD64 argument=SHA256_AMD64 ;;
    aarch64) arch=$2 expected=$SHA256_ARM64 argument=SHA256_ARM64 ;;
    *) echo "The vendor has no build for $(uname -m)." >&2; exit 1 ;;
esac
url=$(printf %s "$URL" | sed "s/{arch}/$arch/g")

if [ -s /build/roots.pem ]; then export CURL_CA_BUNDLE=/build/roots.pem; fi
echo "Downloading $url"
curl --fail --silent --show-error --location --retry 3 --output "$3" "$url"

actual=$(sha256sum "$3" | cut -d ' ' -f 1)
if [ "$actual" != "$(printf %s "$expected" | tr A-F a-f)" ]; then
    echo "Wrong checksum: the download has the SHA-256 $actual, and $argument is $expected." >&2
    echo "For another version, give its published checksum: --build-arg $argument=CHECKSUM" >&2
    exit 1
fi

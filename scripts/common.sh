# shellcheck shell=bash
# Sourced by the other scripts: moves to the checkout's root, and says where downloads are kept.

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
mkdir -p "${TURND_PARTS:=$checkout/.parts}"
TURND_PARTS=$(cd "$TURND_PARTS" && pwd)
export TURND_PARTS
export PATH=$PATH:/usr/sbin # where Debian puts nginx and pgbouncer
cd "$checkout" || exit

have() { command -v "$1" >/dev/null; }

fail() {
  printf '%s\n' "$@" >&2
  exit 1
}

# shellcheck shell=bash
# shellcheck source=tests/lab/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../lib.sh"

NODE_TOOLS=$RACKJOIN_LAB_CACHE/node

# axe-core, oidc-provider, Biome and TypeScript, in $NODE_TOOLS/node_modules.
install_node_tools() {
  command -v npm >/dev/null || die "npm is needed: https://nodejs.org"
  once node "$(sha256sum <"$LAB/browser/package.json")" npm_install
}

npm_install() {
  mkdir -p "$NODE_TOOLS" && cp "$LAB/browser/package.json" "$NODE_TOOLS" &&
    npm install --prefix "$NODE_TOOLS" --silent --ignore-scripts --no-audit --no-fund --no-package-lock
}
